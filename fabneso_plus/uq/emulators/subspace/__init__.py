"""Emulators of many inputs that act through a few linear combinations."""
