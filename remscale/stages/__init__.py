"""The stages of a study, and the workspace that keeps them up to date."""
