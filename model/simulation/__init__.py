"""Draw event streams from a fit, and set them beside the observed one."""
