# OpenFOAM's lid-driven cavity: mesh, decompose, solve on two ranks, reconstruct and sample
# Debian's openfoam needs WM_PROJECT_DIR=/usr/share/openfoam in the environment.
solver:
  steps:
    - {executable: blockMesh}
    - {executable: decomposePar}
    - {executable: icoFoam, arguments: [-parallel], mpi: true}
    - {executable: reconstructPar, arguments: [-latestTime]}
    - {executable: centreline.sh, arguments: ["{{ cells }}"]}
  restart: {checkpoint: "processor*/{last}"}
  keep: [centreline.csv, "1"]
resources: {processes: 2, wall_time: 00:05:00}
parameters:
  nu: loguniform:0.001:0.01    # m^2/s; the Reynolds number is 0.1 * lid_speed / nu
  lid_speed: 0.8:1.2
  cells: 16
outputs:
  u: {file: centreline.csv, column: u, coordinate: y, label: Centreline velocity, unit: m/s}
