"""Measurements of the product beside its peers. Run them with ``python -m benchmarks``."""
