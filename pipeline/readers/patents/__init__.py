"""Readers for the US patent bulk files."""
