"""Out-of-time evaluation: ranks in whole risk sets, beside baselines."""
