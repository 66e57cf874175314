"""Three experiments in one calibration.

A decay a exp(-b kappa t) is measured at four times under three values of kappa, and the second
experiment has an unknown offset of its own. The exact posterior is by quadrature. Rounds are
compared with those of one experiment whose solver returns all the data, and so has the same
posterior. The second experiment alone has a wider posterior. One seed.
"""

from collections.abc import Iterator, Sequence
from contextlib import chdir

import numpy as np
import yaml

import fabneso_plus
from benchmarks.campaigns import open_scratch_workspace
from benchmarks.harness import Row

MODEL = """
import numpy as np

def simulate(a, b, kappa, offset=0.0):
    return {"y": a * np.exp(-b * kappa * np.arange(4) / 3) + offset}

def simulate_all(a, b, offset):
    conditions = (0.5, 0), (1, offset), (2, 0)
    return {"y": np.concatenate([simulate(a, b, *values)["y"] for values in conditions])}
"""
KAPPAS, NOISE_STD = {"shot_1": 0.5, "shot_2": 1.0, "shot_3": 2.0}, 0.03
RANGES = {"a": (1, 3), "b": (0.5, 2), "shot_2.offset": (-0.3, 0.3)}


def predict_values(name: str, a, b, offset):
    decay = np.exp(-np.multiply.outer(b, KAPPAS[name] * np.arange(4) / 3))
    return np.expand_dims(a, -1) * decay + np.expand_dims(offset, -1) * (name == "shot_2")


def build_config(data: dict, names: Sequence[str]) -> str:
    experiments = {
        name: {
            "parameters": {"kappa": KAPPAS[name]},
            "observations": {"y": {"value": data[name].tolist(), "noise_std": NOISE_STD}},
        }
        for name in names
    }
    experiments["shot_2"]["parameters"]["offset"] = "-0.3:0.3"
    shared = {"solver": {"python": "model.py:simulate"}, "parameters": {"a": "1:3", "b": "0.5:2"}}
    return yaml.safe_dump(shared | {"experiments": experiments})


def build_merged_config(data: dict) -> str:
    values = np.concatenate(list(data.values())).tolist()
    return yaml.safe_dump(
        {
            "solver": {"python": "model.py:simulate_all"},
            "parameters": {"a": "1:3", "b": "0.5:2", "offset": "-0.3:0.3"},
            "observations": {"y": {"value": values, "noise_std": NOISE_STD}},
        }
    )


def compute_exact_moments(data: dict) -> tuple[np.ndarray, np.ndarray]:
    grid = np.meshgrid(*(np.linspace(*bounds, 120) for bounds in RANGES.values()))
    points = np.reshape(grid, (3, -1))
    misfit = sum(((predict_values(k, *points) - v) ** 2).sum(axis=1) for k, v in data.items())
    weights = np.exp(-misfit / (2 * NOISE_STD**2))
    return points @ weights / weights.sum(), np.sqrt(np.cov(points, aweights=weights).diagonal())


def measure() -> Iterator[Row]:
    generator = np.random.default_rng(0)
    data = {k: generator.normal(predict_values(k, 2.1, 1.2, 0.1), NOISE_STD) for k in KAPPAS}
    mean, std = compute_exact_moments(data)
    with open_scratch_workspace() as workspace, chdir(workspace.directory):
        configs = {"three": build_config(data, list(KAPPAS)), "one": build_merged_config(data)}
        configs["second"] = build_config(data, ["shot_2"])
        for case, config in configs.items():
            workspace.write_files({f"{case}/model.py": MODEL, f"{case}/config.yml": config})
        for task in (fabneso_plus.gp_calibrate, fabneso_plus.laplace_calibrate):
            three, one, second = (task(case).summary for case in configs)
            error = max(abs([three["parameters"][name]["mean"] for name in RANGES] - mean) / std)
            peer = f"all data as one: {one['rounds']}; the second alone: {second['rounds']}"
            is_met = three["rounds"] <= one["rounds"]
            yield Row(f"`{task.__name__}`: rounds", peer, str(three["rounds"]), "no more", is_met)
            label = f"`{task.__name__}`: worst error of a mean"
            yield Row(label, "", f"{error:.3f} std", "0.1 std", error <= 0.1)
