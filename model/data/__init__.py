"""The one way from shards to a fit: an encoding of row groups, and the cache that holds them."""
