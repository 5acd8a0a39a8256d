"""Simulated cohorts with known active regions. Every image says in its header that it is simulated."""
