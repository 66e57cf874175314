"""Reports of filters."""
