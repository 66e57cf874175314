"""Estimates from models of several costs, and the discretisation error between them."""
