# The two-stream instability, for NESO's Electrostatic2D3V. It has not been run against NESO.
# It follows NESO's source of January 2026 (c6936dea), where this solver reads only CONDITIONS.
solver:
  executable: Electrostatic2D3V
resources: {processes: 4}
outputs:
  field:  # the last slope of the potential, which FabNESO's script calls phi
    file: Electrostatic2D3V_line_field_deriv_evaluations.h5part
    dataset: Step#{last}/FIELD_EVALUATION_0
    coordinate: Step#{last}/x
