"""How many cells of the table a curve and a surface take."""

# A position is 16 bits, of which 8 number the knot. After the last knot comes the cell for a missing value, and
# then one that interpolation reads with weight 0.
CURVE_KNOTS, CURVE_CELLS = 255, 257
SURFACE_KNOTS, SURFACE_SIDE = 32, 34  # a side has room for "missing" and one cell beyond it
