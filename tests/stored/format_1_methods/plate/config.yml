solver: {python: model.py:simulate}
parameters: {a: 1:2, b: 0:1}
observations:
  profile: {value: [0, 0.39, 0.74, 1.05, 1.23, 1.3], noise_std: 0.05}
