"""DREAM's networks and their training. Importing its modules loads PyTorch."""
