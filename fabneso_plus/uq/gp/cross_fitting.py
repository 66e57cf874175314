"""Cross-validation without the optimism of hyperparameters that were fitted to few runs."""

from dataclasses import dataclass, replace

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import Prediction
from fabneso_plus.uq.gp.fitting import fit_gp
from fabneso_plus.uq.gp.process import GaussianProcess
from fabneso_plus.uq.gp.replicates import split_folds


@dataclass(frozen=True, kw_only=True)
class CrossFittedProcess(GaussianProcess):
    """A process with out-of-fold predictions of its runs, each of shape (runs, outputs)."""

    held_out_mean: FloatArray
    held_out_variance: FloatArray

    def cross_validate(self) -> Prediction:
        return Prediction(self.held_out_mean, self.held_out_variance)


def cross_fit_process(
    process: GaussianProcess, degree: int, generator: np.random.Generator, max_run_ratio: int = 30
) -> GaussianProcess:
    """Leave each run out in closed form, with hyperparameters refitted without its fold.

    Above `max_run_ratio` runs per hyperparameter no run has much influence, so nothing is refitted.
    """
    points, values = process.points, process.values
    if not 1 < len(np.unique(points, axis=0)) <= max_run_ratio * (points.shape[1] + 2):
        return process
    mean, variance = np.empty((2, *values.shape))
    for rows in split_folds(points, generator):
        refit = fit_gp(
            points[~rows],
            values[~rows],
            generator,
            degree=degree,
            warm_start=process,
            start_count=1,
        )
        variances = np.where(refit.variances > 0, refit.variances, process.variances)
        conditioned = replace(
            process, length_scales=refit.length_scales, nugget=refit.nugget, variances=variances
        )
        mean[rows], variance[rows] = (array[rows] for array in conditioned.cross_validate())
    fields = {name: getattr(process, name) for name in process.__dataclass_fields__}
    return CrossFittedProcess(**fields, held_out_mean=mean, held_out_variance=variance)
