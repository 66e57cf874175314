# Heat from a spot in a magnetised plasma, carried along the field onto a wall.
# Section 4.1 of the AQUIFER report, solved by a small stand-in for Nektar++.
solver:
  executable: proxy:anisotropic_heat
  arguments: [conditions.xml]
parameters:
  theta: 0.7:1.1
  k_perp: loguniform:0.01:0.1
  power: 0.85:1.15
outputs:
  T: {file: temperature.h5, dataset: T, coordinate: x}  # temperature along the wall
  peak: {file: temperature.h5, dataset: peak}           # its highest value
  heat: {file: temperature.h5, dataset: heat}           # temperature integrated over the square
observations:
  # Synthetic: made by `observe` at theta=0.9, k_perp=0.03, power=1.05.
  T: {file: wall_probes.csv, coordinate: x, noise_std: 0.02}
