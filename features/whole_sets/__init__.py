"""Whole risk sets with their statistics: swept member by member, or as a log of changes."""
