"""Designs and Monte Carlo samplers."""
