"""failure_probability and optimise through the installed command."""

import pytest
from scipy.special import ndtr

import fabneso_plus
from fabneso_plus.errors import InputError

FILES = {
    "case/model.py": "def simulate(a, b):\n"
    "    return {'y': [a, a + b, 0], 'cost': (a - 1) ** 2 + b}\n",
    "case/config.yml": "solver: {python: 'model.py:simulate'}\n"
    "parameters: {a: 'normal:0:1', b: 'normal:0:1'}\n",
}


def test_failure_probability_of_expression_repeats_without_new_runs(workspace):
    workspace.write_files(FILES)
    command = "failure_probability:case,name=study,event=max(y)>3 and b>-8"
    assert "95% interval" in workspace.run_fabsim("localhost", command)
    summary = workspace.read_summary("study", "failure_probability")
    lower, upper = summary["probability_interval"]
    # The union of a > 3 and a + b > 3 lies between the second and their sum.
    assert lower < ndtr(-3 / 2**0.5) + ndtr(-3)
    assert upper > ndtr(-3 / 2**0.5)
    assert summary["design_points"][0]["parameters"] == pytest.approx({"a": 1.5, "b": 1.5}, abs=0.1)
    workspace.run_fabsim("localhost", command)
    assert workspace.read_summary("study", "failure_probability") == summary | {"new_runs": 0}


def test_optimise_maximises_quantile_and_reuses_runs(workspace):
    workspace.write_files(FILES)
    fabneso_plus.ensemble("case", name="study", a="0:2", design="maximin", n=12)
    command = "optimise:name=study,maximise=-cost,over=a,statistic=q05,max_runs=10"
    assert "highest 5% quantile of -cost" in workspace.run_fabsim("localhost", command)
    summary = workspace.read_summary("study", "optimise")
    assert (summary["runs"], summary["new_runs"]) == (22, 10)
    assert summary["best"]["parameters"] == pytest.approx({"a": 1}, abs=0.05)
    assert summary["best"]["objective"] == pytest.approx(-1.645, abs=0.01)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("failure_probability", {"event": "peak"}, "not an inequality"),
        ("failure_probability", {"event": "peek>1"}, "peak"),
        ("optimise", {}, "one of minimise"),
        ("optimise", {"minimise": "peak", "over": "angle"}, "over=angle"),
        (
            "optimise",
            {"minimise": "peak", "over": "theta", "statistic": "worst"},
            "statistic=worst",
        ),
        ("optimise", {"minimise": "peak", "statistic": "q95"}, "need over="),
        ("optimise", {"minimise": "peak", "subject_to": "heat<1 or heat>2"}, "'or'"),
    ],
)
def test_invalid_request_is_rejected_before_any_run(workspace, task, options, message):
    with pytest.raises(InputError, match=message):
        getattr(fabneso_plus, task)("heat_design", **options)
    assert not list(workspace.directory.glob("results/*/journal/*"))
