"""Shards in, fits out: the dataset, the estimators, their bands, evaluation and plots."""
