# yaml-language-server: $schema=cqrt.schema.json
#
# One file for every rank. It names no CPU, so each rank stays inside the CPUs that it was given:
#   mpirun --map-by slot:PE=4 --bind-to core ...    or    srun --cpus-per-task=4 ...
version: 1
device: mlx5_0
log_level: warning    # thousands of ranks share one log
cores:
  - group: progress
    count: 1          # no workers: the rank's other CPUs are for computing
    wait: busy
