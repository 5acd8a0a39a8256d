"""Whole jobs: check settings, repeat one wired fit over splits, and write the results."""
