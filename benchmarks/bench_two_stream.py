"""The two-stream calibration of the AQUIFER report.

The shipped `two_stream_proxy` config: three parameters, 100 observations with noise 0.1, and the
truth (0.96, 99, 103), with two data sets. The report needed 130 runs of PyVBMC. The field is the
charge density times a function of the velocity and the plasma frequency. So the reference weights
512 runs over those two by importance, and integrates the charge density exactly. The figures are
defined as in the calibration benchmark.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from benchmarks.bench_calibration import compare_trials, run_gp_calibrate, run_pyvbmc
from benchmarks.calibration_problems import CalibrationCase
from benchmarks.harness import Row
from fabneso_plus.io.files import SHIPPED_DIRECTORY
from fabneso_plus.proxies import two_stream_proxy as proxy
from fabneso_plus.solver.nektar.session import read_parameters
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.sampling.weights import ImportanceWeights

NAMES = ("particle_initial_velocity", "particle_charge_density", "particle_number_density")


def simulate_final_field(points: FloatArray) -> FloatArray:
    session = read_parameters(
        SHIPPED_DIRECTORY / "config_files" / "two_stream_proxy" / "conditions.xml"
    )
    interval, fields = int(session["line_field_deriv_evaluations_step"]), []
    for point in points:
        parameters = {**proxy.DEFAULTS, **session, **dict(zip(NAMES, point, strict=True))}
        *_, last = proxy.simulate(parameters, interval)
        fields.append(last.sample_line((np.arange(100) + 0.5) / 100)[1])
    return np.array(fields)


CASE = CalibrationCase(
    simulate_final_field, ("0:2:0.5:1.5", "0:200:50:150", "0:200:50:150"), (0.96, 99, 103), 0.1
)


def sample_references(seeds: tuple[int, ...]) -> list[FloatArray]:
    """Return samples of each data set's posterior, from one grid of runs about the truth."""
    truth = np.array([0.96, 99**2 / 103])

    def simulate_unit_field(pairs: FloatArray) -> FloatArray:
        velocity, frequency = pairs.T
        return simulate_final_field(np.column_stack([velocity, np.ones(len(pairs)), 1 / frequency]))

    steps = np.diag([0.006, 0.2])
    slopes = (
        99
        * (simulate_unit_field(truth + steps) - simulate_unit_field(truth - steps))
        / (2 * steps.sum(1))[:, None]
    )
    slopes = np.vstack([slopes, simulate_unit_field(truth[None])]) / CASE.noise_std
    factor = np.linalg.cholesky(np.linalg.inv(slopes @ slopes.T)[:2, :2])
    normals = ndtri(qmc.Sobol(2, seed=0).random(512))
    pairs = truth + 1.7 * normals @ factor.T
    fields, samples = simulate_unit_field(pairs), []
    squares = (fields**2).sum(axis=1)
    for seed in seeds:
        likelihood, generator = CASE.build_likelihood(seed), create_generator(seed, "reference")
        charges = fields @ likelihood.observations.values / squares
        jacobians = (charges / pairs[:, 1]) ** 2 / squares**0.5
        logs = likelihood(charges[:, None] * fields) + (normals**2).sum(axis=1) / 2
        rows = ImportanceWeights(logs + np.log(jacobians)).draw_ancestors(generator, 20_000)
        charge = generator.normal(charges[rows], CASE.noise_std / squares[rows] ** 0.5)
        samples.append(np.column_stack([pairs[rows, 0], charge, charge**2 / pairs[rows, 1]]))
    return samples


def measure() -> Iterator[Row]:
    seeds = (101, 102)
    trials = [
        (run_pyvbmc(CASE, seed), run_gp_calibrate(CASE, seed), reference)
        for seed, reference in zip(seeds, sample_references(seeds), strict=True)
    ]
    yield from compare_trials("two streams, 3", trials)
