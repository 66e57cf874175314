# Nektar++'s ADRSolver, restarted from each particle's state, and three point sensors
solver:
  executable: ADRSolver
  arguments: [-i, Hdf5, conditions.xml, mesh.xml]
resources: {wall_time: 00:01:00}
parameters: {speed: 0.5, epsilon: 0.02}
state_space:
  initial:
    mean: sin(2*PI*x)
    matern: {std: 0.2, length: 0.15, smoothness: 3}
  state_noise:
    matern: {std: 0.05, length: 0.15, smoothness: 3}
  observe:
    points: [[0.1, 0.5], [0.35, 0.3], [0.6, 0.8]]
  twin: {steps: 5}
observations:
  u: {noise_std: 0.1}
