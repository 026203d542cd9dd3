"""What happened before a time: the events, the nodes, running totals and the pair index."""
