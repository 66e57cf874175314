"""The types and interfaces that all methods share."""
