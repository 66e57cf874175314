# The two-stream instability, calibrated to a noisy record of its last electric field.
# Section 11.2 of the AQUIFER report, solved by a small stand-in for NESO's Electrostatic2D3V.
solver:
  executable: proxy:two_stream_proxy
  arguments: [conditions.xml]
parameters:  # bounds, then plausible bounds
  particle_initial_velocity: 0:2:0.5:1.5
  particle_charge_density: 0:200:50:150
  particle_number_density: 0:200:50:150
outputs:
  field:  # the slope of the potential, which is minus the electric field
    file: Electrostatic2D3V_line_field_deriv_evaluations.h5part
    dataset: Step#{last}/FIELD_EVALUATION_0
    coordinate: Step#{last}/x
  field_energy:
    file: Electrostatic2D3V_field_trajectory.h5
    dataset: step_data/{step}/field_energy
observations:
  field: {file: observations.txt, noise_std: 0.1}  # simulated at 0.96, 99 and 103
