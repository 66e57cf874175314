"""Fitting the last fidelity's validated surrogate to the runs of all fidelities."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.emulators.kinds.multi_fidelity import CONTEXT_KEY, KIND
from fabneso_plus.uq.emulators.surrogate import Surrogate, drop_duplicate_runs, fit_surrogate


def fit_fidelity_surrogate(
    space: ParameterSpace, names: Sequence[str], runs: Sequence[Runs], seed: int, **options: Any
) -> Surrogate:
    """Call `fit_surrogate` with `options`. `names` and `runs` are by fidelity, coarsest first."""
    coarse_runs: Mapping[str, Runs] = {
        name: _encode_runs(space, drop_duplicate_runs(level_runs.successful))
        for name, level_runs in zip(names[:-1], runs[:-1], strict=True)
        if level_runs.ok.any()
    }
    return fit_surrogate(space, runs[-1], KIND, seed, context={CONTEXT_KEY: coarse_runs}, **options)


def _encode_runs(space: ParameterSpace, runs: Runs) -> Runs:
    return replace(runs, points=space.encode_features(runs.points))
