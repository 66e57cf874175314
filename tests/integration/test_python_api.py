"""Tasks called with Python objects, and their results as pandas and xarray objects."""

import functools
import subprocess
import sys
import threading

import chaospy
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fabneso_plus
from fabneso_plus.campaign.records import load_record
from fabneso_plus.errors import InputError
from fabneso_plus.interop.python_objects.distributions import format_distribution

SCRIPT = """
import fabneso_plus, helper

class Model:
    labels = {"left", "right", "top", "bottom"}
    def __call__(self, a):
        return {"y": helper.scale(a) + ("left" in self.labels) + ("x" in {"x", "y", "z"})}

result = fabneso_plus.ensemble(Model(), a=(0, 1), design={"a": [0.0, 1.0]}, name="study")
print(result["new_runs"], *result.to_dataframe()["y"])
"""


def build_line(slope):
    return lambda a, b=1.0: slope * a + b


def test_closure_is_cached_until_captured_value_changes(workspace):
    def run_ensemble(slope):
        design = np.array([[0.0], [0.5]])
        return fabneso_plus.ensemble(build_line(slope), a=(0, 1), design=design)

    assert [run_ensemble(slope)["new_runs"] for slope in (2, 2)] == [2, 0]
    changed = run_ensemble(4)
    assert (changed["new_runs"], changed.to_dataframe()["y"].tolist()) == (2, [1, 3])


def test_runs_survive_new_process_and_line_numbers_but_not_edited_module(workspace):
    outputs = []
    for prefix, factor in [("", 2), ("# A comment moves every line.\n", 2), ("", 5)]:
        helper = f"def scale(a):\n    return {factor} * a\n"
        workspace.write_files({"script.py": prefix + SCRIPT, "helper.py": helper})
        outputs.append(
            subprocess.check_output([sys.executable, "-B", "script.py"], text=True).split()
        )
    assert outputs == [["2", "2.0", "4.0"], ["0", "2.0", "4.0"], ["2", "2.0", "7.0"]]


def test_partial_and_distributions_give_exact_indices(workspace):
    function = functools.partial(lambda a, b, weight: a + weight * b, weight=2.0)
    result = fabneso_plus.pce_analysis(
        function, a=stats.norm(0, 1), b=chaospy.Uniform(0, 3), n=12, name="study"
    )
    assert result["outputs"]["y"]["sobol_first"] == pytest.approx({"a": 0.25, "b": 0.75}, abs=0.01)
    campaign = fabneso_plus.open_campaign("study")
    frame = campaign.to_dataframe()
    np.testing.assert_allclose(frame["y"], frame["a"] + 2 * frame["b"])
    np.testing.assert_array_equal(campaign.to_datatree()["outputs/y"], frame["y"])
    assert campaign["pce_analysis"].summary == result.summary
    assert {"runs", "sobol", "statistics"} <= {*result.to_datatree().children}
    assert "depends most on b" in result._repr_html_()
    with pytest.raises(InputError, match="study"):
        fabneso_plus.open_campaign("stdy")


def test_emulator_takes_dataframe_columns_by_name(workspace):
    result = fabneso_plus.emulate(build_line(3), a=(0, 1), b=(1, 2), n=10, name="study")
    points = pd.DataFrame({"b": [1.5, 1.2], "note": ["x", "y"], "a": [0.1, 0.9]})
    emulator = load_record(result.folder / "emulator.h5")
    np.testing.assert_allclose(emulator.predict(points)["y"].mean, [1.8, 3.9], atol=1e-4)
    with pytest.raises(InputError, match="'a'"):
        emulator.predict(points.drop(columns="a"))
    predicted = fabneso_plus.predict(name="study", points=points[["b", "a"]])
    np.testing.assert_allclose(
        predicted.to_dataframe("predictions")["y_mean"], [1.8, 3.9], atol=1e-4
    )


@pytest.mark.parametrize(
    "observations",
    [
        {"y": {"value": np.array([0.5, 1.0]), "noise_std": 0.1}},
        pd.DataFrame({"output": ["y", "y"], "value": [0.5, 1.0], "noise_std": 0.1}),
        "data.csv",
    ],
)
def test_observations_give_conjugate_posterior(workspace, observations):
    workspace.write_files({"data.csv": "Output;Value;noise_std\ny;0.5;0.1\ny;1;0.1\n"})
    result = fabneso_plus.laplace_calibrate(
        lambda a: [a, 2 * a], a=stats.Normal(mu=0, sigma=1), observations=observations
    )
    posterior = result["parameters"]["a"]
    assert posterior["mean"] == pytest.approx(250 / 501, abs=0.005)
    assert posterior["std"] == pytest.approx(501**-0.5, rel=0.05)


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        (stats.norm(1e19, 2.5e17), "normal:1e+19:2.5e+17"),
        (stats.uniform(1000, 1), "uniform:1000.0:1001.0"),
        (stats.loguniform(1e-3, 1), "loguniform:0.001:1.0"),
        (stats.lognorm(0.5), "lognormal:0.0:0.5"),
        (stats.gamma(0.7, scale=1e-9), "gamma:0.7:1e-09"),
        (stats.beta(2, 5, 10, 1), "beta:2.0:5.0:10.0:11.0"),
        (stats.triang(0.25, 1, 4), "triangular:1.0:2.0:5.0"),
        (stats.truncnorm(-0.5, 1, 1, 2), "truncnormal:1.0:2.0:0.0:3.0"),
        (stats.randint(2, 9), "integer:2.0:8.0"),
        (chaospy.LogNormal(1, 0.25), "lognormal:1.0:0.25"),
        (chaospy.Normal(5, 2), "normal:5.0:2.0"),
    ],
)
def test_distribution_is_recognised(distribution, expected):
    assert (
        format_distribution("x", getattr(distribution, "ppf", None) or distribution.inv) == expected
    )


@pytest.mark.parametrize(
    "distribution", [stats.t(200), stats.lognorm(0.5, loc=1), stats.poisson(4)]
)
def test_unsupported_distribution_is_rejected(distribution):
    with pytest.raises(InputError, match="not supported"):
        format_distribution("x", distribution.ppf)


def test_unpicklable_function_is_rejected(workspace):
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be sent"):
        fabneso_plus.run(lambda a: a + lock.locked(), a=1)
