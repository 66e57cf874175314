"""Reports on sensitivity indices."""
