# A profile that moves and sharpens as the magnetic field turns: section 4.3 of the AQUIFER report.
#   fabsim localhost emulate:wall_profile,emulator=outer_product,n=40
#   fabsim localhost emulate:wall_profile,emulator=outer_product,n=40,n_point=80,noise=0.05
solver:
  python: model.py:simulate
parameters:
  theta: 0:PI/2
outputs:
  T: {coordinate: x}
