"""Folders and tables become a checked cohort; its events become samples; its groups become splits."""
