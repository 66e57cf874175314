import numpy as np
import pytest
from scipy import stats

from fabneso_plus.uq.sampling import mcmc


@pytest.mark.parametrize("kernel", [mcmc.MixtureKernel(), mcmc.ConditionalKernel()])
def test_kernel_converges_to_target(kernel):
    expected, generator = stats.beta(2, 5), np.random.default_rng(0)

    def compute_log_density(positions):
        return expected.logpdf(positions).sum(axis=1)

    positions, rows = generator.random((2000, 2)), np.arange(2000)
    values = compute_log_density(positions)[:, None]
    population = mcmc.Population(positions, values, np.ones(len(rows)), rows, 0.5, 0)
    target = mcmc.TargetDensity(
        lambda points: stats.uniform.logpdf(points).sum(axis=1),
        lambda values: values[:, 0],
        mcmc.FunctionEvaluator(compute_log_density),
    )
    samples = kernel.run_chains(population, target, 80, generator).positions[-1].ravel()
    assert stats.kstest(samples, expected.cdf).pvalue > 0.01
    # The control: a similar distribution is rejected.
    assert stats.kstest(samples, stats.beta(2, 4.3).cdf).pvalue < 1e-4
