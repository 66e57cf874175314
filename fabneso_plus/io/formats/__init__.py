"""A small reader for each file format that real programs write."""
