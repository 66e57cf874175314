# A plate's conductivity field, inferred from 27 temperature probes with Nektar++'s Helmholtz2D
solver:
  executable: Helmholtz2D
resources: {wall_time: 00:01:00}
parameters:
  log_k:
    random_field:
      coordinates: {x: [0, 1, 11], y: [0, 1, 11]}
      mean: 0
      matern: {std: 0.5, length: 0.15, smoothness: 1.5}
outputs:
  # Nine probes along each of three lines
  lower: {file: conditions.fld, variable: u, line: [9, 0.1, 0.2, 0.9, 0.2]}
  middle: {file: conditions.fld, variable: u, line: [9, 0.1, 0.5, 0.9, 0.5]}
  upper: {file: conditions.fld, variable: u, line: [9, 0.1, 0.8, 0.9, 0.8]}
observations:
  # Synthetic: Nektar++'s values for the field
  #   log_k = 0.9 exp(-((x-0.3)^2+(y-0.25)^2)/0.06) - 0.9 exp(-((x-0.75)^2+(y-0.7)^2)/0.06),
  # with noise added.
  lower: {file: probes.csv, column: lower, noise_std: 0.01}
  middle: {file: probes.csv, column: middle, noise_std: 0.01}
  upper: {file: probes.csv, column: upper, noise_std: 0.01}
