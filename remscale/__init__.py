"""Relational event models for event streams too large for memory."""

__version__ = "0.1.0"
