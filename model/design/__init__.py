"""The effects of a sampled model, their knots, and their places in the model's table."""
