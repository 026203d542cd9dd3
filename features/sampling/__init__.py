"""Proposals: the ways to draw controls from a risk set."""
