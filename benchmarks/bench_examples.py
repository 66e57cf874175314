"""The shipped examples.

Wall-clock seconds of each example that needs no outside solver, as its page gives it, from a fresh
directory on two cores. The full `driftwave` is left out: it takes minutes.
"""

from collections.abc import Iterator

from benchmarks.campaigns import open_scratch_workspace, time_command
from benchmarks.harness import Row

COMMANDS = (
    "pce_analysis:anisotropic_heat",
    "pce_analysis:ishigami",
    "history_match:anisotropic_heat",
    "gp_calibrate:two_stream_proxy",
    "emulate:lorenz_nusselt,emulator=deep_gp,n=100",
    "emulate:toy_blanket,emulator=heteroscedastic,n=100",
    "emulate:wall_profile,emulator=outer_product,n=40",
    "emulate:heat_chain,emulator=linked:components=4,n=30",
    "pf_assimilate:anaet",
    "pf_assimilate:lorenz63",
    "pf_assimilate:lorenz96",
    "pf_assimilate:driftwave_small",
)


def measure() -> Iterator[Row]:
    for command in COMMANDS:
        with open_scratch_workspace() as workspace:
            seconds = time_command(workspace, "localhost", command)
        yield Row(f"`{command}`", "", f"{seconds:.1f} s", "a minute", seconds <= 60)
