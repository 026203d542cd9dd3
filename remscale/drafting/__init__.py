"""Look at data, and draft a study for it."""
