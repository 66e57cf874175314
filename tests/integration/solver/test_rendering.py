import gzip

import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.errors import InputError
from fabneso_plus.io.files import SHIPPED_DIRECTORY
from fabneso_plus.solver.nektar.session import read_parameters
from tests.support.solvers import CountingSolver


def write_case(workspace, entries):
    CountingSolver(workspace)
    path = workspace.directory / "case/conditions.xml"
    path.write_text(path.read_text().replace("</PARAMETERS>", f"{entries}</PARAMETERS>"))


def read_rendered_parameters(result):
    return [read_parameters(path) for path in result.campaign.glob("RUNS/*/conditions.xml")]


def test_case_insensitive_match_must_be_unambiguous(workspace):
    write_case(workspace, "<P> pr = 1 </P><P> Pr = 2 </P>")
    (values,) = read_rendered_parameters(
        fabneso_plus.run("case", numsteps="1e3", pr="2*PI", b="a/4")
    )
    assert [values[name] for name in ("NumSteps", "pr", "Pr", "b")] == [1000, 2 * np.pi, 2, 0.25]
    with pytest.raises(InputError, match="could be pr or Pr"):
        fabneso_plus.run("case", PR=1)


def test_shadowed_constant_and_forward_reference_are_rejected(workspace):
    write_case(workspace, "<P> GAMMA = 1.4 </P><P> c = 2*GAMMA </P>")
    with pytest.raises(InputError, match="constant GAMMA"):
        fabneso_plus.run("case", GAMMA=2)
    with pytest.raises(InputError, match="'b' is unknown"):
        fabneso_plus.run("case", a="2*b")


def test_step_count_range_is_integer(workspace):
    CountingSolver(workspace)
    result = fabneso_plus.ensemble("case", NumSteps="100:1000", n=5, name="x")
    written = sorted(values["NumSteps"] for values in read_rendered_parameters(result))
    assert written == sorted(int(row["NumSteps"]) for row in workspace.read_runs("x"))


def test_templates_and_arguments_render_without_shell(workspace):
    config = """
    solver: {executable: sh, arguments: [go.sh, "{{ 2 * a }}", "{{ label }}"]}
    parameters: {label: "text:$(touch hacked) b"}
    outputs: {y: {file: y.txt}}
    """
    workspace.write_files(
        {"t/config.yml": config, "t/go.sh.j2": 'echo {{ a }} "$1" $# {{ count }} >y.txt\n'}
    )
    assert fabneso_plus.run("t", a=1 / 3, count=1e3)["outputs"]["y"] == [1 / 3, 2 / 3, 2, 1000]
    assert not list(workspace.directory.rglob("hacked"))
    with pytest.raises(InputError, match="'count' is undefined"):
        fabneso_plus.run("t", a=1)


@pytest.mark.parametrize("padding", [0, 1_100_000])
def test_gzipped_session_runs_and_shares_large_mesh(workspace, nektar, padding):
    shipped = SHIPPED_DIRECTORY / "config_files/advection_diffusion"
    mesh = (shipped / "mesh.xml").read_text().split("NEKTAR>")[1].removesuffix("</")
    mesh = mesh.replace("<VERTEX>", f"<!-- {'x' * padding} --><VERTEX>")
    session = (shipped / "conditions.xml").read_text().replace("<NEKTAR>", f"<NEKTAR>{mesh}")
    (workspace.directory / "one").mkdir()
    (workspace.directory / "one/all.xml.gz").write_bytes(gzip.compress(session.encode()))
    workspace.run_fabsim("localhost", "init:one")
    with (workspace.directory / "one/config.yml").open("r+") as config:
        text = config.read().replace("# profile:", "profile:").replace("# speed: 0.5", "speed: 0")
        config.seek(0)
        config.write(text)
        config.truncate()
    result = fabneso_plus.run("one", AMPLITUDE=2)
    decay = 2 * np.exp(-4 * np.pi**2 * 0.02 * 0.5)
    np.testing.assert_allclose(
        result["outputs"]["profile"], decay * np.sin(2 * np.pi * np.linspace(0, 1, 101)), atol=1e-5
    )
    assert result["outputs"]["probes"][-1][0] == pytest.approx(
        decay * np.sin(0.2 * np.pi), abs=1e-5
    )
    (directory,) = result.campaign.glob("RUNS/*")
    assert len(gzip.decompress((directory / "all.xml.gz").read_bytes())) < 10_000
    assert (directory / "all.opt").read_text() == "<NEKTAR />\n"
    assert "exists already" in workspace.run_fabsim("localhost", "init:one", status=2)
