"""The deep Gaussian process."""
