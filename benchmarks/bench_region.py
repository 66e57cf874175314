"""Physics-aware designs on the Lorenz surface.

Section 5.5 of the AQUIFER report: beta is 8/3, and two thirds of the runs lie within 15 of the two
asymptotes of the transition to chaos. The error is the root mean square on a 50 by 50 grid over the
surface's standard deviation, as a mean over 20 designs. The Nusselt number is averaged over 20,000
steps. As in the report, the peer is `emulator=gp` on a Latin hypercube. Three quarters of the
surface's variance lie in the onset of convection at Rayleigh numbers below 2, which the report's
region leaves out, so no design that favours that region can be expected to win everywhere. The
error is also given for Rayleigh numbers above 10 alone, and for a region that adds those below 15.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row
from config_files.lorenz_nusselt.model import simulate
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import TrainingData
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.emulators.registry import resolve_fit_function
from fabneso_plus.uq.sampling import designs
from fabneso_plus.uq.sampling.region_design import Region, sample_region_design

SPACE = ParameterSpace.parse(rayleigh="0.1:100.1", prandtl="0.1:100.1")
ASYMPTOTES = "abs(prandtl - rayleigh + 2*(beta+2)) < 15 or abs(prandtl - beta - 1) < 15"
REGIONS = {"report": ASYMPTOTES, "onset": f"{ASYMPTOTES} or rayleigh < 15"}
BETA, SIZES, SEEDS = 8 / 3, (30, 60, 120), range(20)


def build_design(region: str | None, run_count: int, seed: int) -> FloatArray:
    generator = np.random.default_rng(seed)
    if region:
        return sample_region_design(
            Region(REGIONS[region], SPACE, {"beta": BETA}), run_count, 2 / 3, generator
        )
    return SPACE.map_from_unit_cube(designs.sample_latin_hypercube(run_count, 2, generator))


def measure() -> Iterator[Row]:
    keys = list(itertools.product((None, *REGIONS), SIZES, SEEDS))
    parts = [build_design(*key) for key in keys] + [designs.build_grid(SPACE, 50)]
    nusselt = simulate(*np.vstack(parts).T.copy(), beta=BETA, steps=20_000)["nusselt"][:, None]
    *values, truth = np.split(nusselt, np.cumsum([len(part) for part in parts[:-1]]))
    runs = {
        k: TrainingData(SPACE.map_to_unit_cube(x), y)
        for k, x, y in zip(keys, parts, values, strict=False)
    }
    domains = {"everywhere": parts[-1][:, 0] > 0, "above 10": parts[-1][:, 0] > 10}

    def compute_error(kind: str, region: str | None, run_count: int) -> FloatArray:
        fits = (
            resolve_fit_function(kind, 2)(runs[region, run_count, s], np.random.default_rng(s))
            for s in SEEDS
        )
        misses = [fit.predict_mean(SPACE.map_to_unit_cube(parts[-1])) - truth for fit in fits]
        squares = np.square(misses)
        errors = [np.sqrt(squares[:, rows].mean(axis=1)).mean() for rows in domains.values()]
        return np.array(errors) / truth.std()

    for run_count in SIZES:
        plain = compute_error("gp", None, run_count)
        for kind in ("gp", "deep_gp"):
            for domain, peer, ours in zip(
                domains, plain, compute_error(kind, "report", run_count), strict=True
            ):
                label = f"{run_count} runs, `{kind}` with `region=`, {domain}"
                yield Row(label, f"hypercube {peer:.3f}", f"{ours:.3f}", "lower", ours < peer)
        peer, ours = plain[0], compute_error("gp", "onset", run_count)[0]
        label = f"{run_count} runs, `gp` with the onset in `region=`, everywhere"
        yield Row(label, f"hypercube {peer:.3f}", f"{ours:.3f}", "lower", ours < peer)
