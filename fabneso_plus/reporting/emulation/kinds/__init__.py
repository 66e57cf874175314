"""Plots and tables that are particular to one value of `emulator=`, in a module of its name."""
