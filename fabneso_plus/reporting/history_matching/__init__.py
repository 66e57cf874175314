"""Reports of history matches."""
