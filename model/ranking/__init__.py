"""Rank the members of whole risk sets: held-out evaluation, and prediction."""
