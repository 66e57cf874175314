"""FabNESO's runs for polynomial chaos, over NAME=LO:HI. It is `ensemble` on the variant's design.

neso_pce_analysis then analyses them. pce_analysis does both in one step, in fewer runs.
"""

import math
from typing import ClassVar, Literal

from pydantic import Field

from fabneso_plus.driver.delegation import resolve_delegation, run_delegation
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.interop import fabneso_options as fabneso
from fabneso_plus.reporting.result import Result

_VARIANT_DESIGNS = {"pseudo-spectral": "quadrature", "pseudo-spectral-sparse": "sparse_grid"}
# EasyVVUQ's oversampling ratio for point collocation.
_RUNS_PER_TERM = 2


class Options(fabneso.NesoOptions):
    positional: ClassVar[tuple[str, ...]] = (
        *(*fabneso.FILE_OPTIONS, "polynomial_order", "variant"),
        *fabneso.RESOURCE_OPTIONS,
    )

    polynomial_order: int = Field(default=4, ge=1, le=40, description="The order of the expansion")
    variant: Literal["pseudo-spectral", "pseudo-spectral-sparse", "point-collocation"] = Field(
        default="pseudo-spectral",
        description="A tensor grid, a sparse grid, or points for least squares",
    )


def run_ensemble(options: Options) -> Result:
    options.require_range("LO:HI")
    order = options.polynomial_order
    if design := _VARIANT_DESIGNS.get(options.variant):
        return run_delegation(
            options.delegate_to("ensemble", design=design, polynomial_order=order)
        )
    space = resolve_delegation(options.delegate_to("ensemble")).spec.space
    count = _RUNS_PER_TERM * math.comb(space.dimension + order, order)
    with options.write_design(space, "hammersley", count, fabneso.COLLOCATION_VARIANT) as table:
        return run_delegation(options.delegate_to("ensemble", design=table))


neso_pce_ensemble = define_task(Options, run_ensemble)
