"""Write shards, from an event store or from prepared case-control rows."""
