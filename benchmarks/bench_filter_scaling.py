"""Particle filters round an executable

The solver is a script that sleeps for 20 s and copies a state of 32,768 values; the AQUIFER
report's takes over a minute. Weak scaling is the wall time of a step with 2 particles in 2 slots,
over that with 32 in 32, from one step's first start to the next one's, on one machine. ParticleDA's
figures are the report's, on ARCHER2, and from reading its drift-wave model.
"""

import tempfile
from pathlib import Path

import h5py
import numpy as np

from benchmarks.filter_problems import load_local_machine
from benchmarks.harness import Row
from fabneso_plus import pf_assimilate

CONFIG = """
solver: {executable: solver.sh, arguments: ["{{ step }}", "{{ seconds }}"]}
state_space:
  dimension: 32768
  initial: {std: 1}
  state_noise: {std: 0.1}
  observe: {indices: [0]}
  files: {input: in.npy, output: out.npy}
observations: {y: {file: y.txt, noise_std: 0.5}}
"""
SOLVER = """#!/bin/bash
echo "$1 $EPOCHREALTIME" >> {log}
sleep $(($1 > 1 ? 0 : $2))
ln in.npy out.npy
"""


def run_case(particle_count, seconds, step_count):
    """Return each run's step and starting time, and the distinct parents of each step."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "config.yml").write_text(CONFIG)
        (directory / "y.txt").write_text("0.3\n" * step_count)
        (directory / "solver.sh").write_text(SOLVER.format(log=directory / "results" / "starts"))
        (directory / "solver.sh").chmod(0o755)
        result = pf_assimilate(
            directory,
            filter="bootstrap",
            particles=particle_count,
            slots=min(particle_count, 32),
            seconds=seconds,
            machine=load_local_machine(directory / "results"),
        )
        with h5py.File(result.folder / "filter.h5") as file:
            return *np.loadtxt(directory / "results" / "starts").T, file["distinct"][:-1]


def measure_step_seconds(slot_count):
    steps, times, _ = run_case(slot_count, 20, 2)
    return times[steps == 2].min() - times[steps == 1].min()


def measure():
    steps, _, parents = run_case(128, 0, 5)
    yield Row(
        "Solver processes in 5 steps of 128 particles",
        "ParticleDA: over 12 a particle, so over 7,680",
        f"{len(steps)}, for {parents.sum():.0f} distinct parents",
        "one for each distinct parent",
        len(steps) == parents.sum(),
    )
    efficiency = measure_step_seconds(2) / measure_step_seconds(32)
    peer = "ParticleDA: 0.96 at 32 nodes"
    yield Row("Weak scaling to 32 slots", peer, f"{efficiency:.3f}", "0.98", efficiency >= 0.98)
