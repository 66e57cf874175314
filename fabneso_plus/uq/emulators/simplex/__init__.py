"""Simplex stochastic collocation (Edeling, Dwight and Cinnella 2016)."""
