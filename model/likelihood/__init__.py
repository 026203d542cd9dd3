"""The sampled partial likelihood as a function of the table, on a CPU and on a GPU."""
