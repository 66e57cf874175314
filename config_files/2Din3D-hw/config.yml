# Hasegawa-Wakatani turbulence in a box, for NESO's DriftReduced. It has not been run against NESO.
# It follows NESO's source of January 2026 (c6936dea). A NESO from before 2025 needs FabNESO's own files.
solver:
  executable: DriftReduced
resources: {processes: 4}
outputs:  # the CSV file is H3LAPD's, so that FabNESO's results can be analysed too
  E:  # energy
    - {file: growth_rates.csv, column: E, coordinate: step}
    - {file: growth_rates.h5, dataset: "step_data/{step}/E"}
  W:  # enstrophy
    - {file: growth_rates.csv, column: W, coordinate: step}
    - {file: growth_rates.h5, dataset: "step_data/{step}/W"}
