"""Polynomial chaos: expansions in polynomials orthonormal under the parameters' distributions."""
