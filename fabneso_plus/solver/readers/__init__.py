"""Readers of the files that solvers write."""
