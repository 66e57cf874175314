# A damped travelling wave with a closed form, solved by Nektar++'s ADRSolver
solver:
  executable: ADRSolver
resources: {wall_time: 00:01:00}
parameters:
  amplitude: 0.5:1.5
  speed: 0.3:0.7
  epsilon: 0.005:0.05
outputs:
  # u = amplitude exp(-4 pi^2 epsilon t) sin(2 pi (x - speed t)), at 11 times and x = 0.1, 0.35, 0.6
  probes: {file: probes.his, variable: u, length: 11}
