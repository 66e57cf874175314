"""The journal and the runner: solver runs that are never lost or repeated."""
