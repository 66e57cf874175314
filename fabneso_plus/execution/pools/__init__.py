"""Pools that execute runs in slots."""
