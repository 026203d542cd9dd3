"""Figures. Importing these modules loads Matplotlib."""
