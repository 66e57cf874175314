import numpy as np

from fabneso_plus.uq.calibration.full_metric_gp import FullMetricFitter
from fabneso_plus.uq.gp.fitting import fit_gp


def compute_errors(function, misfit):
    """Return the median error near the centre, of the full-metric GP and of the general one."""
    generator = np.random.default_rng(0)
    near = 0.5 + 0.1 * generator.standard_normal((220, 3))
    positions, test_positions = np.vstack([generator.random((30, 3)), near[:20]]), near[20:]
    values, misfits = function(positions)[:, None], misfit(positions)
    fits = (
        FullMetricFitter().fit(positions, values, misfits / misfits.max(), None),
        fit_gp(positions, values, generator),
    )
    return [
        np.median(np.abs(gp.predict_mean(test_positions)[:, 0] - function(test_positions)))
        for gp in fits
    ]


def test_metric_follows_oblique_ridge():
    full_metric, general = compute_errors(
        lambda x: np.sin(5 * x @ [1, -1, 0.7]), lambda x: np.ones(len(x))
    )
    assert full_metric < general / 5


def test_distant_outliers_do_not_degrade_local_fit():
    def compute_distance(positions):
        return ((positions - 0.5) ** 2).sum(axis=1)

    def function(positions):
        return np.exp(positions[:, 0]) + 8 * compute_distance(positions) ** 3 * np.sin(
            300 * positions[:, 1]
        )

    full_metric, general = compute_errors(function, compute_distance)
    assert full_metric < general / 5
