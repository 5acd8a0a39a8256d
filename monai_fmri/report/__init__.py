"""Figures, and the self-contained page that holds them."""
