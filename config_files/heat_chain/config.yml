# Two solvers in a chain: a plasma heats a wall, and the heat diffuses through the block behind it.
# Section 4.4 of the AQUIFER report. A stronger magnetic field is a smaller k_perp.
#   fabsim localhost emulate:heat_chain,emulator=linked:components=4,n=30
solver:
  - executable: proxy:anisotropic_heat
    arguments: [conditions.xml]
    outputs:
      T: {file: temperature.h5, dataset: T, coordinate: x}
  - python: diffusion.py:simulate
parameters:
  theta: 0:PI/2
  k_perp: loguniform:0.01:0.3
