"""Which events may be correlated, and the middle of the sandwich that allows for it."""
