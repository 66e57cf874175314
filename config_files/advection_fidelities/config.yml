# A damped travelling wave, solved by Nektar++'s ADRSolver at three polynomial orders
solver:
  executable: ADRSolver
resources: {wall_time: 00:02:00}
parameters:
  amplitude: 0.5:1.5
  speed: 0.3:0.7
  epsilon: 0.002:0.02
fidelities:
  coarse: {parameters: {modes: 4}}
  medium: {parameters: {modes: 6}}
  fine: {parameters: {modes: 14}}
outputs:
  # u = amplitude exp(-16 pi^2 epsilon t) sin(4 pi (x - speed t)), at 11 times and 3 probes
  probes: {file: probes.his, variable: u, length: 11}
observations:
  # Synthetic: that closed form at amplitude=1.2, speed=0.45, epsilon=0.008, plus noise.
  probes: {file: probe_data.csv, column: all, noise_std: 0.02}
