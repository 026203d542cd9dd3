"""Choose how controls are drawn: a pilot fit, the mixture that is nearest to it, and the size of the pools."""
