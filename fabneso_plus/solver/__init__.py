"""Configs, input files and output readers."""
