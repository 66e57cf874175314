# The Nusselt number of the Lorenz model. It drops sharply where steady convection turns chaotic.
#   fabsim localhost emulate:lorenz_nusselt,emulator=deep_gp,n=100
#   fabsim localhost sequential_design:lorenz_nusselt,beta=8/3,criterion=gradient,n=50
solver:
  python: model.py:simulate
parameters:
  rayleigh: 0.1:100.1
  prandtl: 0.1:100.1
  beta: 1
  steps: 100000
