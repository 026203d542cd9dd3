"""From source files to a committed event store. ``update.py`` leads."""
