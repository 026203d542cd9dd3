"""From a point estimate to what users see: bands, coefficients and notes."""
