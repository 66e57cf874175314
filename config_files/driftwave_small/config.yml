# The config driftwave on a grid four times as coarse: 2,048 state values
solver: {python: model.py:advance, vectorised: true}
parameters: {alpha: 2, kappa: 1}
state_space:
  fields: [zeta, n]
  coordinates: {x: [-20, 20, 32], y: [-20, 20, 32]}
  period: 40
  initial:
    mean:
      zeta: exp(-(x^2 + y^2) / 4) * (x^2 + y^2 - 4) / 4
      n: exp(-(x^2 + y^2) / 4)
    matern: {std: 0.05, length: 1, smoothness: 3}
  state_noise:
    matern: {std: 0.05, length: 1, smoothness: 3}
  observe:
    field: zeta
    points: [[-10, -10], [0, -10], [10, -10], [-10, 0], [0, 0], [10, 0], [-10, 10], [0, 10], [10, 10]]
  twin: {steps: 100}
observations:
  vorticity: {noise_std: 0.1}
