import numpy as np
import pytest

import fabneso_plus
from config_files.heat_chain.diffusion import simulate
from fabneso_plus.errors import InputError

MODEL = """
    import numpy as np

    def wall(a):
        return {"T": a * np.arange(3.0) if a < 5 else np.full(3, np.nan)}

    def block(T, t=1.0):
        return {"total": T.sum() + t}

    def double(first=1.0):
        return {"out": 2 * first}
"""
WALL = "{python: 'model.py:wall', outputs: {T: {}}}"


def write_chain(workspace, *stages, **files):
    config = f"solver: [{', '.join(stages)}]"
    workspace.write_files({"case/model.py": MODEL, "case/config.yml": config})
    workspace.write_files({f"case/{name}": text for name, text in files.items()})
    return "case"


def test_output_matches_next_function_case_sensitively(workspace):
    fabneso_plus.run(
        write_chain(workspace, WALL, "{python: 'model.py:block'}"), name="x", a=2, t=10
    )
    assert float(workspace.read_runs("x")[0]["total"]) == 16


def test_output_reaches_next_executable_as_file(workspace):
    last = "{executable: last, arguments: [], outputs: {end: {file: end.txt}}}"
    config = write_chain(workspace, WALL, last, last="#!/bin/sh\ntail -n 1 T.txt > end.txt\n")
    fabneso_plus.run(config, name="x", a=2)
    assert float(workspace.read_runs("x")[0]["end"]) == 4


def test_function_can_recur(workspace):
    first, second = (
        f"{{python: 'model.py:double', outputs: {{{name}: {{key: out}}}}}}"
        for name in ("first", "second")
    )
    fabneso_plus.run(write_chain(workspace, first, second), name="x")
    (run,) = workspace.read_runs("x")
    assert (float(run["first"]), float(run["second"])) == (2, 4)


def test_failure_names_stage_and_fails_one_run(workspace):
    config = write_chain(workspace, WALL, "{python: 'model.py:block'}")
    workspace.run_fabsim("localhost", f"ensemble:{config},name=x,design=grid,a=1:9:2", status=1)
    succeeded, failed = workspace.read_runs("x")
    assert succeeded["status"] == "ok"
    assert failed["reason"] == "stage 1: output T is not finite"


def test_duplicate_output_name_is_rejected(workspace):
    with pytest.raises(InputError, match="both have an output T"):
        fabneso_plus.run(write_chain(workspace, WALL, WALL), a=1)


def test_heat_chain_centre_is_quarter_of_hot_side():
    assert simulate(np.ones(1001))["centre"] == pytest.approx(0.25, rel=1e-4)
