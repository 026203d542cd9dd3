"""``python -m remscale``."""

from remscale.cli import main

if __name__ == "__main__":
    main()
