"""Emulators: fast statistical approximations of a solver, with error estimates."""
