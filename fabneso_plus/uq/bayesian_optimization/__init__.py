"""Batch Bayesian optimisation, also under uncertainty."""
