"""A run is reused if, and only if, everything that it read is unchanged."""

import shutil
import subprocess

import pytest

import fabneso_plus
from fabneso_plus.errors import FabNESOError
from testbed.workspace import require_component

CONFIG = 'solver: {executable: solver, arguments: ["{{ x }}"]}\noutputs: {y: {file: stdout}}'
FUNCTION = "case/model.py:simulate"


@pytest.fixture(params=["traced", "untraced"])
def tracing_mode(request, monkeypatch):
    if request.param == "untraced":
        monkeypatch.setattr("fabneso_plus.runner.build_selection.build_trace_library", lambda: None)
    return request.param


@pytest.fixture(autouse=True)
def _require_compiler():
    require_component(shutil.which("gcc"), "gcc")


def write_solver(workspace, script, config=CONFIG):
    workspace.write_files({"case/solver": f"#!/bin/sh\n{script}\n", "case/config.yml": config})


def run_case(config="case", **options):
    result = fabneso_plus.run(config, **{"x": 1} | options)
    return result["outputs"]["y"], result["new_runs"]


def read_outputs(workspace):
    return [float(row["y"]) for row in workspace.read_runs("a") if row["status"] == "ok"]


def test_changed_environment_commands_invalidate_runs(workspace, capsys):
    write_solver(workspace, "echo $FACTOR")
    for factor, expected in [(2, (2, 1)), (3, (3, 1)), (2, (2, 0))]:
        machines = f"localhost: {{run_prefix_commands: [export FACTOR={factor}]}}"
        workspace.write_files({"machines_user.yml": machines})
        assert run_case() == expected
    assert "the machine's run_prefix_commands" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("machine", "tracing_mode"),
    [("localhost", "traced"), ("localhost", "untraced"), ("testcluster", "traced")],
    indirect=["tracing_mode"],
)
def test_program_behind_wrapper_is_dependency(workspace, request, machine, tracing_mode):
    host = workspace if machine == "localhost" else request.getfixturevalue("cluster")
    program = host.directory / f"real-{workspace.directory.name}"
    write_solver(workspace, f"exec {program}")
    actual = []
    for factor in (2, None, 3):
        if factor:
            program.write_text(f"#!/bin/sh\necho {factor}\n")
            program.chmod(0o755)
        actual.append(run_case(machine=machine, wait=True))
    assert actual == [(2, 1), (2, 0), (3, 1)]


def test_other_entry_for_same_host_does_not_lend_stale_runs(workspace):
    config = CONFIG.replace("executable: solver", f"executable: {workspace.directory}/bin/solver")
    machines = "second: {remote: localhost, scheduler: none}"
    workspace.write_files({"case/config.yml": config, "machines_user.yml": machines})
    for factor, machine in [(2, "localhost"), (3, "second")]:
        workspace.write_files({"bin/solver": f"#!/bin/sh\necho {factor}\n"})
        assert run_case(name="a", machine=machine) == (factor, 1)


def test_external_module_and_package_version_are_dependencies(
    workspace, monkeypatch, capsys, tracing_mode
):
    site = workspace.directory / "site-packages"
    monkeypatch.setenv("PYTHONPATH", f"{workspace.directory}/src:{site}")
    model = "import physics, lib\ndef simulate(x): return physics.FACTOR * lib.SCALE * x"
    files = {"case/model.py": model, "src/physics.py": "FACTOR = 2", site / "lib.py": "SCALE = 1"}
    workspace.write_files(files | {site / "lib-1.dist-info/RECORD": "lib.py,,"})
    assert [run_case(FUNCTION), run_case(FUNCTION)] == [(2, 1), (2, 0)]
    workspace.write_files({"src/physics.py": "FACTOR = 3"})
    assert run_case(FUNCTION) == (3, 1)
    assert "src/physics.py" in capsys.readouterr().err
    workspace.write_files({site / "lib.py": "SCALE = 10"})
    (site / "lib-1.dist-info").rename(site / "lib-2.dist-info")
    assert run_case(FUNCTION) == (30, 1)
    assert "the version of the Python package lib" in capsys.readouterr().err


@pytest.mark.parametrize("config", ["case", FUNCTION])
def test_globbed_files_are_visible_and_unread_files_are_ignored(workspace, config):
    write_solver(workspace, "cat source_*.csv | awk '{ sum += $1 } END { print sum }'")
    model = """
    from pathlib import Path
    def simulate(x):
        return sum(float(path.read_text()) for path in Path(__file__).parent.glob("source_*.csv"))
    """
    workspace.write_files({"case/model.py": model, "case/source_1.csv": "10\n"})
    assert run_case(config) == (10, 1)
    secrets = {"case/api_token.key": "dummy", "case/deploy": "-----BEGIN PRIVATE KEY-----"}
    workspace.write_files({"case/notes.docx": "text", "case/old.dat": "1", **secrets})
    assert [run_case(config), run_case(config, x=2)] == [(10, 0), (10, 1)]
    copied = {path.name for path in workspace.directory.glob("results/**/*")}
    assert "old.dat" in copied
    assert not copied & {"api_token.key", "deploy"}
    workspace.write_files({"case/source_2.csv": "20\n"})
    assert run_case(config) == (30, 1)
    workspace.write_files({"case/source_2.csv": "25\n"})
    assert [run_case(config), run_case(config, x=2)] == [(35, 1), (35, 1)]


def test_unread_file_beside_named_one_is_ignored(workspace):
    write_solver(workspace, "cat data/table")
    workspace.write_files({"case/data/table": "1\n"})
    assert run_case() == (1, 1)
    workspace.write_files({"case/data/notes.docx": "text", "case/data/server.pem": "dummy"})
    assert [run_case(), run_case(x=2)] == [(1, 0), (1, 1)]
    assert not any(workspace.directory.glob("results/**/server.pem"))


def test_initial_time_directory_is_input_and_later_ones_are_not(workspace):
    config = CONFIG.replace("stdout", '"{last}/p"')
    write_solver(workspace, "mkdir 1; cp 0/p 1/p", config)
    workspace.write_files({"case/0/p": "3\n", "case/2/p": "9\n"})
    assert run_case() == (3, 1)


def test_optional_file_that_appears_invalidates_runs(workspace):
    write_solver(workspace, "name=over; [ -f ${name}ride ] && echo 2 || echo 1")
    assert run_case() == (1, 1)
    workspace.write_files({"case/override": ""})
    assert run_case() == (2, 1)


@pytest.mark.parametrize("command", ["./reader", "env -i cat table_$1.csv"])
def test_untraceable_process_is_presumed_to_read_all_data(workspace, command):
    write_solver(workspace, command)
    source = 'int main() { char b[2]; return !write(1, b, read(open("table_1.csv", 0), b, 2)); }'
    build = [
        "gcc",
        "-std=gnu89",
        "-w",
        "-s",
        "-static",
        "-xc",
        "-",
        "-o",
        workspace.directory / "r",
    ]
    if command == "./reader":
        subprocess.run(build, input=source, text=True, check=True)
        write_solver(workspace, f"{workspace.directory}/r")
    for value in (1, 2):
        workspace.write_files({"case/table_1.csv": f"{value}\n"})
        assert run_case() == (value, 1)
    workspace.write_files({"case/notes.md": "text"})
    assert run_case() == (2, 0)


def test_changed_keyed_input_is_named(workspace, capsys):
    write_solver(workspace, "cat table.txt")
    for value in (1, 2):
        workspace.write_files({"case/table.txt": f"{value}\n"})
        assert run_case() == (value, 1)
    assert "since the last runs of this config: table.txt." in capsys.readouterr().err


def test_solver_that_changes_during_task_stops_it(workspace):
    program, count = workspace.directory / "real", workspace.directory / "count"
    workspace.write_files({"real": "#!/bin/sh\necho 2\n"})
    # The library is not preloaded into the process that stands in for the user's rebuild.
    rebuild = f"env -i /bin/sed -i s/2/3/ {program}"
    write_solver(workspace, f"echo >>{count}; [ $(wc -l <{count}) != 3 ] || {rebuild}; {program}")
    with pytest.raises(FabNESOError, match=f"{program} changed while it ran"):
        fabneso_plus.ensemble("case", x="1:4:4", name="a", slots=1)
    assert fabneso_plus.ensemble("case", x="1:4:4", name="a", slots=1)["new_runs"] == 4
    assert read_outputs(workspace) == [3] * 4


def test_function_sees_nothing_that_another_run_wrote(workspace, tracing_mode):
    model = """
    from pathlib import Path
    def simulate(x):
        with Path(__file__).with_name("input").joinpath("deck").open("a") as file:
            file.write("1")
        if x < 0.5:
            Path("output/result").write_text("0")
        return float(Path("input/deck").read_text()) + float(Path("output/result").read_text())
    """
    workspace.write_files({"case/model.py": model, "case/input/deck": "7"})
    (workspace.directory / "case/output").mkdir()
    assert fabneso_plus.ensemble(FUNCTION, x="0:1:6", name="a", slots=2)["failed"] == 3
    assert read_outputs(workspace) == [71] * 3


@pytest.mark.parametrize("max_copied_bytes", [10**6, 1000])
def test_modified_input_stays_private(workspace, monkeypatch, max_copied_bytes):
    monkeypatch.setattr("fabneso_plus.solver.staging._MAX_COPIED_BYTES", max_copied_bytes)
    write_solver(workspace, "printf x >>restart.bin; wc -c <restart.bin")
    (workspace.directory / "case/restart.bin").write_bytes(bytes(300_000))
    fabneso_plus.ensemble("case", x="0:1:4", name="a", slots=1)
    assert read_outputs(workspace) == [300_001] * 4


def test_finished_runs_share_inodes_and_clean_keeps_results(workspace):
    write_solver(workspace, "cat data/$1")
    workspace.write_files({f"case/data/{index}": f"{index}\n" for index in range(50)})
    runs = fabneso_plus.ensemble("case", x="1:6:6", name="a", slots=1).campaign / "RUNS"
    assert len({path.stat().st_ino for path in runs.glob("*/data/*")}) == 50
    assert "Deleted 6 run directories" in fabneso_plus.clean("a").text
    assert not any(runs.iterdir())
    assert fabneso_plus.ensemble("case", x="1:7:7", name="a", slots=1)["new_runs"] == 1
    assert read_outputs(workspace) == [1, 2, 3, 4, 5, 6, 7]


def test_ignored_files_are_neither_visible_nor_dependencies(workspace):
    external = workspace.directory / "clock"
    config = CONFIG.replace("]}", f'], ignore: ["notes/*", {external}]}}', 1)
    write_solver(workspace, f"cat {external} >/dev/null; ls notes/* | wc -l", config)
    for text, new_runs in [("1", 1), ("2", 0)]:
        workspace.write_files({"case/notes/a": text, "clock": text})
        assert run_case() == (0, new_runs)


@pytest.mark.parametrize("name", ["a", None])
def test_runs_keyed_by_file_type_stay_valid(workspace, monkeypatch, name):
    write_solver(workspace, "echo 1")
    workspace.write_files({"case/unreferenced.dat": "1"})
    with monkeypatch.context() as patch:
        inputs = fabneso_plus.solver.inputs
        patch.setattr(inputs, "select_keyed_inputs", inputs.select_inputs)
        assert run_case(name=name) == (1, 1)
    assert run_case(name=name, seed=1) == (1, 0)


def test_runs_are_analysed_without_their_solver(workspace, monkeypatch):
    workspace.write_files({"bin/solver": "#!/bin/sh\necho $1\n", "case/config.yml": CONFIG})
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(workspace.directory / "bin"), prepend=":")
        fabneso_plus.ensemble("case", x="0:1", n=12, name="a")
    assert fabneso_plus.pce_analysis(name="a")["outputs"]["y"]["mean"] == pytest.approx(0.5)
