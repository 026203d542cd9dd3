"""Readers for users' own tables."""
