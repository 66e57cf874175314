"""Labelling figures, storing them as data, and redrawing them."""
