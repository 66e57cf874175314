"""Typed models of config.yml, the machine files and the options."""
