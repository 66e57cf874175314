"""Python functions as solvers."""
