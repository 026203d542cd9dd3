"""Checks of a sampled fit."""
