"""Where and when a model finds its evidence."""
