"""Store in, shards out: risk sets, sampling, statistics, embeddings and simulation."""
