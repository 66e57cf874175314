from dataclasses import replace

import numpy as np
import pytest

from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.observations import Observations, ObservedOutput
from fabneso_plus.uq.history_matching.targets import build_targets


def build_target(*arguments):
    return build_targets(Observations((ObservedOutput("y", *arguments),)), 3.0)[0]


def test_implausibility_sums_three_variances():
    target = build_target([10.0], 0.3, 0.4)
    assert target.compute_maximum(np.array([[9.0]])) == pytest.approx(2.0)
    assert target.compute_maximum(np.array([[9.0]]), 4.0) == pytest.approx(1 / np.sqrt(4.25))
    # At the cutoff, a small emulator error adds two of its standard deviations.
    assert target.compute_maximum(np.array([[10 + 1.5 + 0.02]]), 0.01**2) == pytest.approx(3.0)


def test_target_without_error_is_rejected():
    with pytest.raises(InputError, match="zero volume"):
        build_target([1.0])


def test_bonferroni_correction_limits_false_rejections():
    target = build_target(np.zeros(1000), 1.0)
    noise = np.random.default_rng(0).normal(size=(2000, 1000))
    assert np.mean(target.compute_maximum(noise) > 3) < 0.015
    assert np.mean(replace(target, bonferroni_factor=1.0).compute_maximum(noise) > 3) > 0.9
