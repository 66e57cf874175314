import numpy as np
import pytest
from scipy import integrate, stats

from fabneso_plus.errors import InputError
from fabneso_plus.uq.calibration.likelihood import Likelihood
from fabneso_plus.uq.calibration.prior import ScaledPrior
from fabneso_plus.uq.core.distributions import parse_value
from fabneso_plus.uq.core.observations import Observations, ObservedOutput
from fabneso_plus.uq.core.parameter_space import ParameterSpace

VALUES = np.array([0.3, np.nan, -0.2, 0.5, 0.1])
PRESENT = ~np.isnan(VALUES)
CORRELATION = 0.6 ** np.abs(np.subtract.outer(range(5), range(5)))
STDS = np.array([0.1, 9.0, 0.2, 0.3, 0.1])


def compute_log_likelihood_at_zero(observed):
    return Likelihood(Observations((observed,)))(np.zeros((1, observed.size)))[0]


def compute_density(covariance):
    return stats.multivariate_normal(cov=covariance[np.ix_(PRESENT, PRESENT)]).pdf(VALUES[PRESENT])


@pytest.mark.parametrize("correlation", [None, CORRELATION])
def test_known_noise_matches_multivariate_normal(correlation):
    covariance = np.outer(STDS, STDS) * (np.eye(5) if correlation is None else correlation)
    actual = compute_log_likelihood_at_zero(
        ObservedOutput("y", VALUES, STDS, 0.2, correlation=correlation)
    )
    assert actual == pytest.approx(np.log(compute_density(covariance + 0.04 * np.eye(5))))


@pytest.mark.parametrize("prior", ["0:1", "loguniform:0.01:10", "gamma:2:0.2"])
@pytest.mark.parametrize(
    ("discrepancy", "correlation"), [(0.0, None), (0.2, None), (STDS, CORRELATION)]
)
def test_inferred_noise_is_integrated_out(prior, discrepancy, correlation):
    prior = parse_value("noise", prior)
    shape = np.eye(5) if correlation is None else correlation

    def integrand(quantile):
        return compute_density(
            prior.compute_quantiles(quantile) ** 2 * shape + np.eye(5) * discrepancy**2
        )

    exact = integrate.quad(integrand, 1e-4, 1, epsrel=1e-3)[0]
    actual = compute_log_likelihood_at_zero(
        ObservedOutput("y", VALUES, prior, discrepancy, correlation=correlation)
    )
    assert actual == pytest.approx(np.log(exact), abs=0.01)


def test_smooth_discrepancy_is_normalised():
    likelihood = Likelihood(Observations((ObservedOutput("y", [0.0, 0.0], 0.3, 0.2),)), True)
    axis = np.linspace(-6, 6, 121)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    assert np.exp(likelihood(grid)).sum() * 0.01 == pytest.approx(1, abs=1e-3)


def test_failed_and_overflowing_runs_have_zero_likelihood():
    likelihood = Likelihood(Observations((ObservedOutput("y", [1.0], 0.1),)))
    assert likelihood(np.array([[np.nan], [1e200]])).tolist() == [-np.inf, -np.inf]


@pytest.mark.parametrize(
    ("observed", "message"),
    [
        (ObservedOutput("y", [1, 2], [0.1, 0]), "noise_std above 0"),
        (ObservedOutput("y", [1], 0.1, half_width=1), "interval"),
    ],
)
def test_invalid_error_model_is_rejected(observed, message):
    with pytest.raises(InputError, match=message):
        Likelihood(Observations((observed,)))


@pytest.mark.parametrize(
    "text",
    ["1e16:2e16", "loguniform:1e-3:1", "normal:5:2", "lognormal:0:1", "gamma:3:2", "integer:1:4"],
)
def test_scaled_prior_is_normalised(text):
    prior = ScaledPrior(ParameterSpace.parse(a=text))
    positions = (np.arange(-30_000, 60_000)[:, None] + 0.5) * 1e-4
    weights = np.exp(prior.compute_log_density(positions)) * 1e-4
    assert weights.sum() == pytest.approx(1, abs=1e-3)
    mean = prior.space.map_from_unit_cube((np.arange(100_000)[:, None] + 0.5) / 1e5).mean()
    assert weights @ prior.map_to_points(positions)[:, 0] == pytest.approx(mean, rel=2e-3)
