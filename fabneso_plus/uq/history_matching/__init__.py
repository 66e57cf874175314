"""History matching: finding the parameter values that are not ruled out yet (NROY)."""
