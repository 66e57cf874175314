"""Connections and file transfers over SSH."""
