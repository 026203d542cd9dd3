"""How work is run: the executor, the memory budget, progress bars, DuckDB and Numba."""
