solver:
  - {python: model.py:compute_flux, outputs: {flux: {}}}
  - {python: model.py:compute_temperature}
parameters: {a: 1:2, b: 0:1}
