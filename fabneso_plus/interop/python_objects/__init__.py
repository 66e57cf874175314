"""Python objects as a task's arguments: callables, distributions, arrays and DataFrames."""
