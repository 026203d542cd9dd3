"""Cox's and Aalen's models, fitted to whole risk sets."""
