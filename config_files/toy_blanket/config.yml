# A toy Monte Carlo model of a breeding blanket, whose noise varies over its inputs.
#   fabsim localhost emulate:toy_blanket,emulator=heteroscedastic,n=100
solver:
  python: model.py:simulate
parameters:
  enrichment: 1:90     # per cent of lithium-6
  thickness: 2:100     # cm
  neutrons: 500
