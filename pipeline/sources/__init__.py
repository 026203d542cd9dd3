"""Which files a study reads: listing them, fingerprinting them and downloading them."""
