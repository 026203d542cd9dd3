"""Linear coefficients and penalised splines, by Newton's method."""
