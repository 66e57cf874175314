# An MHD mode coupled to a slow background, as filtered in section 10.4 of the AQUIFER report.
# The model is Arter's (2012). Only the mode's amplitude is observed.
solver: {python: model.py:advance, vectorised: true}
state_space:
  fields: [a, v, b]
  initial: {mean: [0, 2, 0], std: 1}
  state_noise: {std: 0.02}
  observe: {indices: [0]}
  twin: {steps: 100, initial: [1, 2.5, 0.01]}
observations:
  y: {noise_std: 0.5}
