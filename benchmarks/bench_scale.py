"""Large campaigns, and repeating them.

Wall-clock seconds of `ensemble` over a Latin hypercube with a trivial solver, everything included.
On the tests' Slurm the solver is a shell script and there are 32 slots on two nodes. Memory is the
driver's peak resident size on localhost, where it is the same code. `stat` is the minimum of five.
"""

from collections.abc import Iterator

from benchmarks.campaigns import measure_time_and_memory, open_cluster_workspace, time_command
from benchmarks.harness import Row
from testbed.workspace import Workspace


def format_command(case: str, run_count: int, extra_options: str = "") -> str:
    return f"ensemble:{case},a=0:1,design=lhs,n={run_count},name={case}{run_count}{extra_options}"


def build_growth_row(label: str, small: float, large: float) -> Row:
    ours = f"{small:.1f} s, then {large:.1f} s ({large / small:.1f}x)"
    return Row(f"10,000 runs, then 100,000, {label}", "", ours, "at most 12x", large <= 12 * small)


def measure_local_scaling(workspace: Workspace) -> Iterator[Row]:
    small = time_command(workspace, "localhost", format_command("function", 10_000))
    large, peak = measure_time_and_memory(
        workspace, "localhost", format_command("function", 100_000)
    )
    yield build_growth_row("of a Python function on localhost", small, large)
    yield Row(
        "The driver's memory at 100,000 runs", "", f"{peak / 1e6:.0f} MB", "under 1 GB", peak < 1e9
    )
    for case, solver in (("trivial", "a script"), ("function", "a Python function")):
        first, repeated = (
            time_command(workspace, "localhost", format_command(case, 20_000)) for _ in range(2)
        )
        ours = f"{first:.1f} s, then {repeated:.2f} s"
        yield Row(
            f"20,000 runs of {solver}, repeated", "", ours, "at most a fifth", repeated <= first / 5
        )


def measure_cluster_scaling(workspace: Workspace) -> Iterator[Row]:
    seconds = {
        run_count: time_command(
            workspace, "testcluster", format_command("trivial", run_count, ",slots=32,wait=true")
        )
        for run_count in (100, 10_000, 100_000)
    }
    yield build_growth_row("through Slurm", seconds[10_000], seconds[100_000])
    small, large = (
        min(
            time_command(workspace, "testcluster", f"stat:name=trivial{run_count}")
            for _ in range(5)
        )
        for run_count in (100, 100_000)
    )
    ours = f"{small:.2f} s, and {large:.2f} s"
    yield Row("`stat` of 100 runs, and of 100,000", "", ours, "as quick", large <= 1.15 * small)


def measure() -> Iterator[Row]:
    with open_cluster_workspace() as (workspace, _):
        yield from measure_local_scaling(workspace)
        yield from measure_cluster_scaling(workspace)
