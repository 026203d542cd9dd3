"""The tables of a study file, and the checks on them. ``[model]`` is in ``data_specs/model.py``."""
