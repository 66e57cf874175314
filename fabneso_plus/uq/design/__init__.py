"""Adaptive designs, which choose further runs from the results of earlier ones."""
