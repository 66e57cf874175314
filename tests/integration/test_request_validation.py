"""Validation of commands, configs and designs before any run."""

import io
import math
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fabneso_plus
from fabneso_plus.cli.main import main
from fabneso_plus.errors import InputError, RemoteError
from fabneso_plus.execution.ssh.connection import unpack_archive
from fabneso_plus.io.durations import parse_duration
from fabneso_plus.reporting.tables import write_csv
from fabneso_plus.uq.core.distributions import Distribution, parse_value
from tests.support.solvers import CountingSolver


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("localhost ensemble:case,puase=0:1", "Did you mean 'pause'"),
        ("localhost ensemble:case,a=0:1,desing=grid", "Did you mean 'design'"),
        ("localhost ensemble:case,a=0:1,design=soboll", "Did you mean 'sobol'"),
        ("localhost ensemble:case,a=5:1", "a=5:1"),
        ("localhost ensemble:case,a=5-20,b=0:1", "write a range as 5:20"),
        ("localhost ensemble:case,a=1e-3..1", "write a range as 1e-3:1"),
        ("localhost ensemble:case,a=[-1,1]", "write a range as -1:1"),
        ("localhost run:case,a=upwind", "text:upwind"),
        ("localhost ensemble:case,a=0:1,n=1.5e0", "n=1.5"),
        ("localhost ensemble:case,a=1:1", "must be below"),
        ("localhost ensemble:case,a=nromal:0:1", "Did you mean 'normal'"),
        ("localhost ensemble:case,a=normal:0:0", "SD must be above 0"),
        ("localhost ensemble:case,a=lognormal:1e18:0.1", "natural logarithm"),
        ("localhost ensemble:case,a=-1e308:1e308", "other units"),
        ("localhost ensemble:case,a=0:1,n=0", "n=0"),
        ("localhost ensemble:case,a=0:1,n=many", "n=many"),
        ("localhost ensemble:case,a=0:1:1000000,b=0:1:1000000", "limit"),
        ("localhost ensemble:case,a=0:1,n=1000000000000", "limit"),
        ("localhost ensemble:case", "needs a parameter with a range"),
        ("localhost run:case,a=0:1", "is a range"),
        ("localhost run:case,a=1,5", "with a point in decimals"),
        ("localhost run:case,a=1,a=2", "given twice"),
        ("localhost run:case,a=1,A=2", "given twice"),
        ("localhost run:case,a=nan", "a=nan"),
        ("localhost run:case,a=1/0", "no finite value"),
        ("localhost run:case,a=9^9^9^9", "no finite value"),
        ("localhost run:case,a=__import__('os')", "a=__import__"),
        ("localhost run:case,solver=NoSuchSolver", "neso_bin_dir"),
        ("localhost run:case,nodes=2", "one computer"),
        ("localhost run:case,processes=100000", "cores"),
        ("localhost run:case,wall_time=soon", "00:15:00"),
        ("localhost run:case,name=../up", "directory name"),
        ("localhost run:csae", "no config"),
        ("localhost run", "needs a config"),
        ("localhost pce_analysis:name=absent", "no campaign"),
        ("localhost rnu:case", "Did you mean 'run'"),
        ("localhost stat:nmae=x", "Did you mean 'name'"),
        ("locahlost run:case", "Did you mean 'localhost'"),
        ("archer2 run:case,dry_run=true", "Set project"),
        ("slurm run:case", "needs remote"),
        ("run:case", "machine first"),
    ],
)
def test_invalid_command_is_rejected_without_side_effects(workspace, capsys, command, expected):
    solver = CountingSolver(workspace)
    assert main(command.split()) == 2
    assert expected in capsys.readouterr().err
    assert not solver.start_count
    assert not (workspace.directory / "results").exists()


ALIAS_BOMB = "a: &a [1, 1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefghijk", "bcdefghijkl", strict=True)
)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"config.yml": "solver: {executable: solve.sh, argument: [x]}"},
            "Did you mean 'arguments'",
        ),
        (
            {"config.yml": "solver: {executable: solve.sh, arguments: [other.xml]}"},
            "other.xml is not a file",
        ),
        ({"config.yml": "solver: {python: absent.py:f}"}, "does not exist"),
        (
            {"config.yml": "solver: {python: m.py:simulat}", "m.py": "def simulate(): 1"},
            "'simulate'",
        ),
        ({"config.yml": "solver: {python: m.py:f}", "m.py": "def f(a): 1"}, "needs a value for a"),
        ({"config.yml": "outputs: {y: {file: y.h5}}"}, "which dataset"),
        ({"config.yml": "outputs: {y: {file: stdout, pattern: '('}}"}, "regular expression"),
        ({"config.yml": "parameters:\n  a: 1\n  a: 2"}, "line 3: 'a' is given twice"),
        ({"config.yml": "solver: [\n\n}"}, "line 3 is not valid YAML"),
        ({"config.yml": "parameters: {a: [0, 1]}"}, "the range 0:2"),
        ({"config.yml": ALIAS_BOMB}, "expands past the limit"),
        ({"config.yml": "a: &a [*a]"}, "expands past the limit"),
        ({"config.yml": ""}, "names no solver"),
        ({"conditions.xml": "<NEKTAR><CONDITIONS><PARAMETERS><P>a=1</P>"}, "truncated"),
        (
            {"conditions.xml": '<PARAMETERS><P>a=1</P></PARAMETERS><F FILE="start.rst"/>'},
            "start.rst",
        ),
    ],
)
def test_invalid_config_is_rejected(workspace, files, expected):
    CountingSolver(workspace)
    workspace.write_files({f"case/{name}": text for name, text in files.items()})
    with pytest.raises(InputError, match=expected):
        fabneso_plus.run("case")


def test_config_accepts_bom_crlf_and_sexagesimal_range(workspace):
    CountingSolver(workspace)
    text = (
        "\ufeffSolver:\r\n\tExecutable: solve.sh \r\n\r\nPARAMETERS:\r\n\tA: 5:20\r\noutputs:\r\n"
    )
    (workspace.directory / "case/config.yml").write_bytes(text.encode())
    fabneso_plus.ensemble("case", design="Grid", n=2, name="x")
    assert [row["a"] for row in workspace.read_runs("x")] == ["5.0", "20.0"]


def test_design_ignores_text_columns_and_campaign_is_rejected_as_config(workspace):
    CountingSolver(workspace)
    workspace.write_files({"cases.csv": "Case;A;Notes\nbase;1,5;checked\nfast;2;\n"})
    fabneso_plus.ensemble("case", design="cases.csv", name="x")
    assert [row["a"] for row in workspace.read_runs("x")] == ["1.5", "2.0"]
    with pytest.raises(InputError, match="Write name=x"):
        fabneso_plus.emulate("x")


def test_fortran_exponents_and_expressions_are_parsed(workspace):
    CountingSolver(workspace)
    workspace.run_fabsim("localhost", "ensemble:case,a=1d-3:2.5D-3,b=(1-3),pause=1-1,n=1e1,name=x")
    runs = workspace.read_runs("x")
    assert (len(runs), float(runs[0]["b"])) == (10, -2)
    assert all(1e-3 < float(run["a"]) < 2.5e-3 for run in runs)


def test_misspelt_campaign_or_function_gets_suggestion(workspace):
    workspace.write_files({"model.py": "def simulate(a=1):\n    return a"})
    workspace.run_fabsim("localhost", "run:model.py:simulate,name=study")
    for command, hint in {
        "run:model.py": "model.py:simulate",
        "pce_analysis:name=Study": "Did you mean 'study'",
        "pce_analysis:results/study": "results_dir=results/study",
    }.items():
        assert hint in workspace.run_fabsim("localhost", command, status=2)


def test_outdated_config_snapshot_warns(workspace, capsys):
    CountingSolver(workspace)
    fabneso_plus.ensemble("case", a="0:1", n=12, name="x")
    fabneso_plus.pce_analysis(name="x")
    assert "changed since" not in capsys.readouterr().err
    workspace.write_files({"case/mesh.xml": "<NEKTAR>finer</NEKTAR>"})
    assert fabneso_plus.pce_analysis(name="x")["new_runs"] == 0
    assert "pce_analysis:case,name=x" in capsys.readouterr().err


def test_outdated_observations_are_rejected(workspace):
    settings = "solver: {python: m.py:f}\nobservations: {y: {file: y.csv, noise_std: 0.1}}"
    workspace.write_files(
        {"c/config.yml": settings, "c/m.py": "def f(a): return a", "c/y.csv": "0.5"}
    )
    for config in ("c", None):
        fabneso_plus.ensemble(config, a="0:1", n=2, name="x")
    assert fabneso_plus.gp_calibrate(name="x", dry_run=True).pending
    for edit in (
        {"c/y.csv": "0.7"},
        {"c/y.csv": "0.5", "c/config.yml": settings.replace("1", "2")},
    ):
        workspace.write_files(edit)
        with pytest.raises(InputError, match="gp_calibrate:c,name=x"):
            fabneso_plus.gp_calibrate(name="x")
    assert fabneso_plus.emulate(name="x", dry_run=True).pending


def test_set_prefix_selects_parameter_over_option(workspace):
    workspace.write_files(
        {"m/model.py": "def f(a, n): return a * n", "points.csv": "My runs\nA;\n1,5;\n2;\n"}
    )
    workspace.run_fabsim(
        "localhost", "ensemble:m/model.py:f,", "design=points.csv,", "set.n=4,name=x"
    )
    assert [row["y"] for row in workspace.read_runs("x")] == ["6.0", "8.0"]


@given(
    st.lists(
        st.sampled_from([*"0123.:-+*/^()<%, e", "PI", "normal:", "beta:", "sqrt", "1e308"])
    ).map("".join)
)
def test_parameter_text_is_finite_or_rejected(text):
    try:
        value = parse_value("a", text)
    except InputError as error:
        assert str(error).startswith("Parameter a=")  # noqa: PT017
    else:
        assert all(
            map(math.isfinite, value.arguments if isinstance(value, Distribution) else [value])
        )


def test_parse_duration_matches_slurm():
    texts = ["15", "15:30", "01:15:30", "1-00:00:00", "2-12", "90s", "1.5h"]
    assert list(map(parse_duration, texts)) == [900, 930, 4530, 86400, 216000, 90, 5400]


@pytest.mark.parametrize("name", ["../outside", "/tmp/outside", "link/outside"])
def test_unpack_archive_rejects_path_traversal(tmp_path, name):
    archive, campaign = io.BytesIO(), tmp_path / "campaign"
    campaign.mkdir()
    (campaign / "link").symlink_to(tmp_path)
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo(name.replace("/tmp", str(tmp_path))))
    with pytest.raises(RemoteError, match="outside"):
        unpack_archive(io.BytesIO(archive.getvalue()), campaign)
    assert not (tmp_path / "outside").exists()


def test_write_csv_escapes_formulas(tmp_path):
    write_csv(tmp_path / "a.csv", ["=a", "b"], [["@SUM(1)", -1.5], ["x,y", math.nan]])
    assert (tmp_path / "a.csv").read_text() == "'=a,b\n'@SUM(1),-1.5\n\"x,y\",\n"
