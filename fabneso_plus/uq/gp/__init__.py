"""Gaussian-process regression: kernels, likelihood, fitting and prediction."""
