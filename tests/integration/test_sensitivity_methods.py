import numpy as np
import pytest

from fabneso_plus import pce_analysis, sensitivity
from fabneso_plus.errors import InputError


@pytest.fixture
def write_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_files(expression, settings=""):
        (directory := tmp_path / "case").mkdir()
        source = f"import numpy as np\ndef simulate(a, b, c):\n    return {expression}\n"
        (directory / "model.py").write_text(source)
        (directory / "config.yml").write_text(
            f"solver: {{python: 'model.py:simulate'}}\n{settings}"
        )
        return directory

    return write_files


def test_intervals_and_quantiles_cover_exact_values(write_config):
    config = write_config("a + 2 * b + np.sin(c) / 100", "parameters: {c: '0:1'}")
    parameters = {"a": "normal:0:1", "b": "normal:0:1"}
    for task in (pce_analysis, sensitivity):
        output = task(config, quantiles=(0.01, 0.99), **parameters)["outputs"]["y"]
        low, high = output["sobol_total_interval"]["b"]
        assert low - 1e-5 <= 0.8 <= high + 1e-5 < low + 0.03
        assert output["quantiles"]["0.99"] == pytest.approx(2.3263 * np.sqrt(5), rel=0.01)
        assert abs(output["mean"] - (1 - np.cos(1)) / 100) < 4 * output["mean_error"] < 0.05


def test_morris_ranks_parameters(write_config):
    config = write_config("3 * a - b + 0 * c", "parameters: {a: '0:2', b: '0:1', c: '0:1'}")
    result = sensitivity(config, method="morris", n=18)
    assert result["runs"] == 16
    assert result["outputs"]["y"]["mu_star"] == pytest.approx({"a": 6, "b": 1, "c": 0})
    assert max(result["outputs"]["y"]["sigma"].values()) < 1e-9
    with pytest.raises(InputError, match="n=7 is too few"):
        sensitivity(config, method="morris", n=7)


@pytest.mark.parametrize("task", [pce_analysis, sensitivity])
def test_dependent_parameters_get_shapley_effects(write_config, task):
    priors = "parameters: {a: 'normal:0:1', b: 'normal:0:1', c: 'normal:0:2'}"
    result = task(write_config("a + b + c", f"{priors}\ncorrelation: [[b, c, 0.9]]"), n=12)
    output = result["outputs"]["y"]
    assert "sobol_first" not in output
    assert output["shapley"] == pytest.approx({"a": 0.104, "b": 0.418, "c": 0.478}, abs=0.01)
    assert output["std"] == pytest.approx(np.sqrt(9.6), rel=0.01)
