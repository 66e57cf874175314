"""Nektar++ sessions, meshes and field files."""
