# The two Lennard-Jones parameters of helium, from LAMMPS: section 4.2 of the Pi4U paper at toy size
solver:
  executable: lmp
  arguments: [-in, in.helium, -log, none]
resources: {wall_time: 00:01:00}
parameters:
  sigma: 2.2:3.0                   # angstrom
  epsilon: 0.01:0.04               # kcal/mol
outputs:
  density: {file: stdout, pattern: 'mean density = (\S+)'}
  energy: {file: stdout, pattern: 'mean energy = (\S+)'}
# Synthetic: the means of six runs at sigma=2.556, epsilon=0.0203, with errors of 2% and 3%.
observations:
  density: {value: 0.2407, noise_std: 0.005}     # g/cm^3
  energy: {value: -0.0689, noise_std: 0.002}     # potential, in kcal/mol
