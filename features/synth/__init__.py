"""Synthetic patents with planted effects."""
