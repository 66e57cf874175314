"""Failures that have nothing to do with the parameters must not change a posterior or a filter."""

import pytest

import fabneso_plus
from fabneso_plus.errors import FabNESOError

# Calls whose number is in the range in the file control/outage fail.
PREAMBLE = """\
#!/bin/bash
echo "$1" >>ROOT/control/calls
mapfile calls <ROOT/control/calls
read -r first last <ROOT/control/outage
(( ${#calls[@]} < first || ${#calls[@]} > last )) || { echo "no licence" >&2; exit 1; }
"""
CALIBRATION = {
    "case/model.py": """
        from pathlib import Path
        def simulate(a):
            with Path("ROOT/control/calls").open("a") as calls:
                calls.write("1")
                index = calls.tell()
            first, last = map(int, Path("ROOT/control/outage").read_text().split())
            if first <= index <= last:
                raise OSError("no licence")
            if a > 1.9:
                raise ValueError("diverged")
            return a
    """,
    "case/config.yml": """
        solver: {python: "model.py:simulate", ignore: [ROOT/control/*]}
        parameters: {a: "0:2"}
        observations: {y: {value: 1.6, noise_std: 0.3}}
    """,
}
FILTER = {
    "case/solver": PREAMBLE + "cp in.txt out.txt\n",
    "case/observations.csv": "y\n1.4\n1.9\n2.1\n",
    "case/config.yml": """
        solver: {executable: solver, arguments: ["{{ r }}"], ignore: [ROOT/control/*]}
        parameters: {r: "0.3:0.9"}
        state_space:
          initial: {mean: [1], std: 0.5}
          state_noise: {std: 0.2}
          files: {input: in.txt, output: out.txt}
        observations: {y: {file: observations.csv, noise_std: 0.3}}
    """,
}


def write_case(workspace, files):
    root = str(workspace.directory)
    workspace.write_files({name: text.replace("ROOT", root) for name, text in files.items()})


def set_outage(workspace, first, last):
    workspace.write_files({"control/outage": f"{first} {last}\n", "control/calls": ""})


def calibrate(name):
    return fabneso_plus.abc_calibrate("case", n=50, slots=1, name=name)


def assimilate(name, **options):
    return fabneso_plus.pf_assimilate(
        "case", particles=8, filter="enkf", slots=1, name=name, **options
    )


def test_outage_does_not_change_posterior(workspace):
    write_case(workspace, CALIBRATION)
    set_outage(workspace, 0, 0)
    expected = calibrate("reference")
    assert expected["failed"] > 0
    set_outage(workspace, 10, 25)
    actual = calibrate("interrupted")
    assert (actual["parameters"], actual["failed"]) == (expected["parameters"], expected["failed"])

    workspace.write_files({"machines_user.yml": "localhost: {outage_timeout: 1s}"})
    set_outage(workspace, 10, 10**6)
    with pytest.raises(FabNESOError, match=r"no licence.*resumes") as error:
        calibrate("stopped")
    assert error.value.exit_status == 1
    set_outage(workspace, 0, 0)
    assert calibrate("stopped")["parameters"] == expected["parameters"]


def test_outage_does_not_change_filter(workspace):
    write_case(workspace, FILTER)
    set_outage(workspace, 0, 0)
    expected = assimilate("reference")
    # Every member of the second step fails.
    set_outage(workspace, 9, 20)
    actual = assimilate("interrupted")
    assert (actual["parameters"], actual["failed"]) == (expected["parameters"], 0)


def test_more_retries_repeat_filter_with_failures(workspace):
    code = "[[ $1 != 0.[34]* || -e ROOT/control/fixed ]] || exit 2\ncp in.txt out.txt\n"
    write_case(workspace, FILTER | {"case/solver": PREAMBLE + code})
    set_outage(workspace, 0, 0)
    assert assimilate("x")["failed"] > 0
    workspace.write_files({"control/fixed": ""})
    assert assimilate("x", retries=2)["failed"] == 0
    assert assimilate("x", retries=3)["new_runs"] == 0
