"""Small stand-alone solvers that speak Nektar++'s command line and write HDF5."""
