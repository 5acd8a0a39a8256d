"""Metrics, intervals, permutation tests and control models."""
