solver: {python: model.py:advance, vectorised: true}
state_space:
  fields: [u]
  coordinates: {x: [0, 3, 3]}
  period: 3
  initial: {mean: sin(x), covariance: covariance.txt}
  state_noise: {matern: {std: 0.2, length: 1, smoothness: 1.5}}
  background: {std: 0.4}
  observe: {field: u, points: [0.5, 2]}
  twin: {steps: 6, seed: 3, initial: [0, 1, 0.5], parameters: {bend: 0.25}}
observations:
  y: {noise_std: 0.3}
