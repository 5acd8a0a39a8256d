"""Studies too long for the tests. Run one with `python -m benchmarks.studies NAME`."""
