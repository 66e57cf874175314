# Heat carried along a magnetic field at the angle theta, solved by Nektar++'s Helmholtz2D
solver:
  executable: Helmholtz2D
resources: {wall_time: 00:01:00}
parameters:
  theta: 0:PI/2
outputs:
  # The temperature along the bottom boundary
  T: {file: conditions.fld, variable: u, line: [101, 0, 0, 1, 0]}
