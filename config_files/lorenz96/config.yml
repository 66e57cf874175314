# The Lorenz (1996) ring, fully observed, in the experiment of Sakov and Oke (2008)
solver: {python: model.py:advance, vectorised: true}
state_space:
  dimension: 40
  period: 40
  initial: {mean: x < 1, std: sqrt(0.001)}   # x is the index: 1 for the first value, else 0
  twin: {steps: 1000}
observations:
  y: {noise_std: 1}
