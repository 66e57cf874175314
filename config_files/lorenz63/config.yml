# The Lorenz (1963) attractor, in the experiment of Sakov, Oliver and Bertino (2012)
solver: {python: model.py:advance, vectorised: true}
state_space:
  fields: [x, y, z]
  initial: {mean: [1.509, -1.531, 25.46], std: sqrt(2)}
  observe: {indices: [0, 1, 2]}
  twin: {steps: 1000}
observations:
  y: {noise_std: sqrt(2)}
