"""What is kept on disk: versioned folders, the event store and the shards."""
