"""Effects of single nodes, or of the levels of an attribute: random with estimated variances, or fixed."""
