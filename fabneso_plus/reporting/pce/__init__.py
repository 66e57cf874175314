"""Reports of polynomial chaos expansions."""
