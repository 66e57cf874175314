"""FabNESO's sampled ensemble, over NAME=LO:HI. It is `ensemble`, at the same points as FabNESO."""

from typing import ClassVar, Literal

from pydantic import Field

from fabneso_plus.driver.delegation import resolve_delegation, run_delegation
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.interop.fabneso_options import FILE_OPTIONS, RESOURCE_OPTIONS, NesoOptions
from fabneso_plus.reporting.result import Result

Rule = Literal["additive_recursion", "hammersley", "korobov", "latin_hypercube", "random", "sobol"]


class Options(NesoOptions):
    positional: ClassVar[tuple[str, ...]] = (
        *(*FILE_OPTIONS, *RESOURCE_OPTIONS),
        *("n_sample", "seed", "rule"),
    )

    n_sample: int = Field(default=100, ge=1, description="The number of runs")
    seed: int = Field(default=1234, ge=0, lt=2**32, description="Seeds the sampling rule")
    rule: Rule = Field(default="latin_hypercube", description="chaospy's sampling rule")


def run_ensemble(options: Options) -> Result:
    options.require_range("LO:HI")
    space = resolve_delegation(options.delegate_to("ensemble")).spec.space
    with options.write_design(space, options.rule, options.n_sample, options.rule) as table:
        return run_delegation(options.delegate_to("ensemble", design=table))


neso_qmc_ensemble = define_task(Options, run_ensemble)
