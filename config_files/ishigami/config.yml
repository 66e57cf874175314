# The Ishigami function, a standard test of sensitivity analysis.
# Exact indices of x1, x2 and x3: first order 0.3139, 0.4424 and 0; total 0.5576, 0.4424 and 0.2437.
solver:
  python: model.py:simulate
parameters:
  x1: -PI:PI
  x2: -PI:PI
  x3: -PI:PI
