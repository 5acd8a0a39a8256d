"""Decode tasks and predict outcomes from task fMRI, as MONAI bundles."""

__version__ = "0.2.0"
