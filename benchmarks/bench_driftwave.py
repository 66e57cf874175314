"""Filtering drift waves without collapse

The config `driftwave`: the settings of section 10.5 of the AQUIFER report on the full grid, with
32,768 state values, 9 sensors and 100 steps, but on our spectral stand-in for its solver. The
report's own figures for the bootstrap filter with 128 particles, on Nektar++, are a minimum ESS of
3.17 and a median of 66.5. The local filter's ESS is the minimum over a step's sensors.
It leaves to a Kalman update the fraction of the likelihood that would break that ESS, and all of it
while the particles look Gaussian, so the error and the coverage are the harder tests. All filters
see the same data.
"""

import csv
import tempfile

from benchmarks.filter_problems import load_local_machine
from benchmarks.harness import Row
from fabneso_plus import pf_assimilate


def measure():
    with tempfile.TemporaryDirectory() as directory:
        options = {"machine": load_local_machine(directory), "slots": 1}
        result = pf_assimilate("driftwave", particles=128, **options)
        local = result.summary
        with (result.folder / "steps.csv").open() as file:
            steps = list(csv.DictReader(file))[1:]
        small, large = (
            pf_assimilate("driftwave", filter="bootstrap", particles=n, **options).summary
            for n in (128, 512)
        )
    distinct = min(float(step["distinct"]) for step in steps)
    fraction = sum(float(step["particle_share"]) for step in steps) / len(steps)
    yield Row(
        "Minimum ESS of 128 particles (median)",
        f"bootstrap: {small['ess']['min']:.2f} ({small['ess']['median']:.1f})",
        f"{local['filter']}: {local['ess']['min']:.1f} ({local['ess']['median']:.1f}), with "
        f"{distinct:.0f} distinct; the weights take {fraction:.0%} of the likelihood",
        "32, distinct",
        local["ess"]["min"] >= 32 and distinct == 128,
    )
    yield Row(
        "Truth within the 95% bands",
        f"bootstrap: {small['coverage']:.0%}; with 512 particles {large['coverage']:.0%}",
        f"{local['coverage']:.0%}",
        "85%",
        local["coverage"] >= 0.85,
    )
    yield Row(
        "Error of the mean (solver runs)",
        f"bootstrap, 512 particles: {large['rmse']:.3f} ({large['runs']:,}); "
        f"128: {small['rmse']:.3f} ({small['runs']:,})",
        f"{local['rmse']:.3f} ({local['runs']:,})",
        "no worse than with 512",
        local["rmse"] <= large["rmse"],
    )
