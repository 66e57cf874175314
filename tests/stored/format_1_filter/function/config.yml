solver: {python: model.py:advance}
state_space:
  initial: {mean: [1, -1, 0.5], std: [1, 0.5, 0.7]}
  state_noise: {std: 0.2}
  observe: {indices: [0, 2]}
observations:
  y: {file: data.csv, noise_std: [0.3, 0.5]}
