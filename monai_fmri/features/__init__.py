"""What one case's input is. No label or outcome shapes it."""
