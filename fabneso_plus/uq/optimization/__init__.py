"""Optimisers and derivatives that evaluate points in batches."""
