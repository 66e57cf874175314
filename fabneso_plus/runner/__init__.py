"""Dispatch, retries, output validation and progress of solver runs."""
