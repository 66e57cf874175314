# The machines that ship with fabneso_plus. Override them, or add your own, in machines_user.yml.
# docs/machines.md explains each key.

default:
  local_results: results
  home_path_template: "~"
  fabric_dir: FabSim

localhost:
  remote: localhost

# Any Slurm cluster: import this and set `remote`. Limits left out are read from the partition.
slurm:
  scheduler: slurm
  run_command: srun

# The profiles below follow their sites' manuals. Neither has been run on the real machine.
archer2:
  import: slurm
  remote: login.archer2.ac.uk
  # Logins need a one-time code, and the system ssh keeps one connection for the day.
  manual_ssh: true
  # Compute nodes cannot see /home.
  home_path_template: /work/$project/$project/$username
  budget: $project
  partition_name: standard
  qos_name: standard
  corespernode: 128
  exclusive: true
  memory_per_core: 1500M
  sbatch_options: [--hint=nomultithread, --distribution=block:block]
  run_command: srun --hint=nomultithread --distribution=block:block
  interface: hsn0
  poll_seconds: 60
  container_runtime: singularity
  qos_limits:
    standard: {max_nodes: 1024, max_wall_time: "24:00:00", max_queued: 64, max_running: 16}
    taskfarm: {max_nodes: 16, max_wall_time: "24:00:00", max_queued: 128, max_running: 32}
    short: {max_nodes: 32, max_wall_time: "00:20:00", max_queued: 16, max_running: 4}
    long: {max_nodes: 64, min_wall_time: "24:00:00", max_wall_time: "96:00:00", max_queued: 16, max_running: 16}

cirrus:
  import: slurm
  remote: login.cirrus.ac.uk
  manual_ssh: true
  home_path_template: /work/$project/$project/$username
  budget: $project
  partition_name: standard
  qos_name: standard
  corespernode: 288
  # A job over several nodes must have them to itself. Memory comes with cores, and is never asked for.
  exclusive: several_nodes
  sbatch_options: [--hint=nomultithread, --distribution=block:block]
  run_command: srun --hint=nomultithread --distribution=block:block
  interface: hsn0
  poll_seconds: 60
  # One job may take all the nodes that a user may have, so a second would only wait.
  qos_limits:
    standard: {max_nodes: 128, max_wall_time: "48:00:00", max_queued: 256, max_running: 1}
    highpriority: {max_nodes: 128, max_wall_time: "48:00:00", max_queued: 256, max_running: 1}
    lowpriority: {max_nodes: 64, max_wall_time: "24:00:00", max_queued: 100, max_running: 1}
    long: {max_nodes: 16, max_wall_time: "96:00:00", max_queued: 128, max_running: 1}
    short: {max_nodes: 2, max_wall_time: "00:20:00", max_queued: 2, max_running: 1}
