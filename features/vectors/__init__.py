"""The nodes' vectors: embedded from text or imported, then stored and compared."""
