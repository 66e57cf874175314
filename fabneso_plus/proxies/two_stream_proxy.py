"""Two cold beams in a periodic box, by particle-in-cell: a proxy for NESO's Electrostatic2D3V.

It has one dimension, linear weights and the leapfrog step, with unit mass and permittivity. It
takes that solver's parameter names and writes its three HDF5 files. Each particle's direction is a
Bernoulli draw, whose sampling noise seeds the instability, so `particle_position_seed` determines
the wave's phase.

Usage: python -m fabneso_plus.proxies.two_stream_proxy conditions.xml
"""

import math
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from fabneso_plus.solver.nektar.session import read_parameters

REQUIRED = (
    "num_particles_total",
    "particle_time_step",
    "particle_num_time_steps",
    "particle_initial_velocity",
    "particle_charge_density",
    "particle_number_density",
)
DEFAULTS = {
    "particle_position_seed": 0,
    "particle_num_write_field_energy_steps": 0,
    "line_field_deriv_evaluations_step": 0,
    "line_field_deriv_evaluations_numx": 100,
    "proxy_num_cells": 20,
}
HEIGHT = 0.01
_PREFIX = "Electrostatic2D3V_"

Array = NDArray[Any]


class Snapshot(NamedTuple):
    """The state after a step, which counts from 0. The potential is at the nodes, less its mean."""

    step: int
    potential: Array
    energies: dict[str, float]

    def sample_line(self, positions: Array) -> tuple[Array, Array]:
        """Return the potential and its slope at `positions` in [0, 1), all of shape (points,)."""
        cell_count = len(self.potential)
        cells, slopes = (positions * cell_count).astype(int), _compute_slopes(self.potential)
        offsets = positions - cells / cell_count
        return self.potential[cells] + slopes[cells] * offsets, slopes[cells]


def compute_growth_rate(velocity: float, charge_density: float, number_density: float) -> float:
    """Return linear theory's rate for the longest wave's amplitude, or 0 if it is stable."""
    frequency = charge_density / math.sqrt(2 * number_density)
    squared = (2 * math.pi * velocity / frequency) ** 2
    return frequency * math.sqrt(max(math.sqrt(1 + 4 * squared) - 1 - squared, 0.0))


def simulate(parameters: Mapping[str, float], interval: int) -> Iterator[Snapshot]:
    """Yield the state after every step that the interval divides."""
    particle_count = int(parameters["num_particles_total"])
    cell_count = int(parameters["proxy_num_cells"])
    time_step, density = parameters["particle_time_step"], parameters["particle_charge_density"]
    charge = density / parameters["particle_number_density"]
    green = _invert_laplacian(cell_count) * density * cell_count / particle_count
    draws = np.random.default_rng(int(parameters["particle_position_seed"])).random(particle_count)
    # Positions are in cells, and displacements in cells per step.
    unit = cell_count * time_step
    positions = (np.arange(particle_count) + 0.5) * cell_count / particle_count
    speed = parameters["particle_initial_velocity"] * unit
    displacements = np.where(draws < 0.5, speed, -speed)
    for step in range(int(parameters["particle_num_time_steps"])):
        positions += displacements
        floors = np.floor(positions)
        cells = floors.astype(np.intp)
        cells -= cells // cell_count * cell_count
        upper = np.bincount(cells, positions - floors, cell_count)
        counts = np.bincount(cells, minlength=cell_count) - upper + np.append(upper[-1], upper[:-1])
        potential = green @ counts
        kicks = (-charge * time_step * unit * _compute_slopes(potential)).take(cells)
        if step % interval == 0:
            velocities = (displacements + kicks / 2) / unit
            mean_square = (2 * potential @ potential + potential @ np.roll(potential, 1)) / 3
            energies = {
                "field_energy": HEIGHT * mean_square / cell_count,
                "kinetic_energy": velocities @ velocities / 2,
                "potential_energy": charge * counts @ potential / 2,
            }
            yield Snapshot(step, potential, energies)
        displacements += kicks


def _invert_laplacian(cell_count: int) -> Array:
    identity = np.eye(cell_count)
    stencil = 2 * identity - np.roll(identity, 1, axis=0) - np.roll(identity, -1, axis=0)
    return (np.linalg.inv(stencil + 1 / cell_count) - 1 / cell_count) / cell_count**2


def _compute_slopes(potential: Array) -> Array:
    return (np.append(potential[1:], potential[0]) - potential) * len(potential)


def _write_energies(parameters: Mapping[str, float], snapshots: list[Snapshot]) -> None:
    number_density = parameters["particle_number_density"]
    constants = {
        "L_x": 1.0,
        "L_y": HEIGHT,
        "q": parameters["particle_charge_density"] / number_density,
        "m": 1.0,
        "w": number_density * HEIGHT / parameters["num_particles_total"],
        "B_z": 0.0,
        "particle_E_rescale": 1.0,
        "particle_integrator_type": np.int32(0),
    }
    with h5py.File(f"{_PREFIX}field_trajectory.h5", "w") as file:
        file.update({f"global_data/{name}": [value] for name, value in constants.items()})
        for snapshot in snapshots:
            group = file.create_group(f"step_data/{snapshot.step}")
            group.update({name: [value] for name, value in snapshot.energies.items()})


def _write_lines(point_count: int, snapshots: list[Snapshot]) -> None:
    indices, zeros = np.arange(point_count), np.zeros(point_count)
    positions = (indices + 0.5) / point_count
    coordinates: dict[str, Array] = {"x": positions, "y": zeros + HEIGHT / 2}
    coordinates |= {"INDEX_0": indices, "INDEX_1": 0 * indices}
    with (
        h5py.File(f"{_PREFIX}line_field_evaluations.h5part", "w") as values,
        h5py.File(f"{_PREFIX}line_field_deriv_evaluations.h5part", "w") as derivatives,
    ):
        for snapshot in snapshots:
            potential, slope = snapshot.sample_line(positions)
            name = f"Step#{snapshot.step}"
            values.create_group(name).update(coordinates, FIELD_EVALUATION_0=potential)
            derivatives.create_group(name).update(
                coordinates, FIELD_EVALUATION_0=slope, FIELD_EVALUATION_1=zeros
            )


def main() -> None:
    parameters: dict[str, float] = dict(DEFAULTS)
    for path in sys.argv[1:]:
        parameters |= {name.lower(): value for name, value in read_parameters(Path(path)).items()}
    if missing := [name for name in REQUIRED if name not in parameters]:
        sys.exit(f"Give a conditions file that sets {', '.join(missing)}.")
    if invalid := [name for name in (*REQUIRED[:3], REQUIRED[-1]) if parameters[name] <= 0]:
        sys.exit(f"{', '.join(invalid)} must be above 0.")
    energy_interval = int(parameters["particle_num_write_field_energy_steps"])
    line_interval = int(parameters["line_field_deriv_evaluations_step"])
    snapshots = list(simulate(parameters, math.gcd(energy_interval, line_interval) or sys.maxsize))
    if energy_interval:
        _write_energies(parameters, [s for s in snapshots if s.step % energy_interval == 0])
    if line_interval:
        lines = [snapshot for snapshot in snapshots if snapshot.step % line_interval == 0]
        _write_lines(int(parameters["line_field_deriv_evaluations_numx"]), lines)


if __name__ == "__main__":
    main()
