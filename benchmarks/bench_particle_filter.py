"""Particle filters: convergence and speed

A linear model of three values, for 100 steps. Convergence is the slope of the log error of the
mean, against the exact Kalman filter, over 100 to 10,000 members. `local` finds its particles
Gaussian here, and so takes almost all of the likelihood by Kalman updates. Times are the minimum
CPU seconds of three, for the filter alone with the moments of every step, and without the peer's
compilation.
The whole command also starts Python, saves its steps, writes 80 MB of weights and draws its plots.
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.filter_problems import TRANSITION, build_linear_model, run_filter, simulate_data
from benchmarks.harness import Row, call_peer, measure_time
from testbed.peers import create_peer_environment

SIZES, PARTICLE_COUNT = (100, 1000, 10_000), 100_000
CONFIG = """
solver: {python: model.py:advance, vectorised: true}
state_space: {initial: {mean: [0, 0, 0], std: 1}, state_noise: {std: 0.5}}
observations: {y: {file: y.txt, noise_std: 1}}
"""


def measure():
    model = build_linear_model()
    _, rows = simulate_data(model, 100, 0)

    def run_case(name, member_count, seed=0):
        history = run_filter(name, model, rows, member_count, seed=seed)
        return history.mean, history.log_likelihood.sum()

    exact_means, exact = run_case("kalman", 1)
    for name in ("bootstrap", "optimal", "tempered", "local", "enkf", "letkf", "4dvar"):
        errors = [np.std([run_case(name, n, s)[0] - exact_means for s in range(3)]) for n in SIZES]
        slope = np.polyfit(np.log(SIZES), np.log(errors), 1)[0]
        actual = f"{slope:.2f} ({errors[-1]:.4f})"
        measured = f"`{name}`: slope (error at 10,000)"
        yield Row(
            measured, "ParticleDA, by its tests: -0.5", actual, "-0.45 or steeper", slope < -0.45
        )

    request = {"transition": TRANSITION.tolist(), "rows": rows.tolist()}
    request |= {"particles": PARTICLE_COUNT, "repeats": 3}
    python = create_peer_environment("particles", ["particles==0.4"])
    peer_seconds, peer_value = call_peer(python, "particles_bootstrap.py", request)
    seconds, (_, value) = measure_time(lambda: run_case("bootstrap", PARTICLE_COUNT), repeats=3)
    yield Row(
        "Bootstrap, 100,000 particles: seconds (error of the log likelihood)",
        f"particles 0.4: {peer_seconds:.2f} ({peer_value - exact:+.2f})",
        f"{seconds:.2f} ({value - exact:+.2f}); "
        f"the whole command {measure_command_seconds(rows):.2f}",
        "2x faster",
        2 * seconds <= peer_seconds,
    )


def measure_command_seconds(rows):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "config.yml").write_text(CONFIG)
        Path(directory, "model.py").write_text(
            f"import numpy\ndef advance(state): return state @ numpy.array({TRANSITION.T.tolist()})"
        )
        np.savetxt(Path(directory, "y.txt"), rows)
        request = f"pf_assimilate:{directory},filter=bootstrap,particles={PARTICLE_COUNT}"
        command = [Path(sys.executable).with_name("fabneso"), "localhost", request]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
