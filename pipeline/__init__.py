"""Files in, store out: readers, download, versioned folders, refresh and execution."""
