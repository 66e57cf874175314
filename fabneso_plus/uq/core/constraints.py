"""Restrictions of a prior's support: inequalities, and the region that some samples occupy."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.arrays import BoolArray
from fabneso_plus.uq.core.dependence import ScoreMixture
from fabneso_plus.uq.core.derived import evaluate_with_parameters


@dataclass(frozen=True)
class Constraint:
    """Inequalities in the parameters, as `evaluate_inequalities` takes them.

    Attributes:
        definitions: The name and expression of each fixed or derived parameter that `text` needs,
            in order of evaluation.
    """

    text: str
    definitions: tuple[tuple[str, str], ...] = ()

    def is_satisfied(self, variables: Mapping[str, Any]) -> BoolArray:
        variables = dict(variables)
        with np.errstate(all="ignore"):
            for name, expression in self.definitions:
                variables[name] = evaluate_with_parameters(expression, variables)
        return evaluate_inequalities(self.text, variables)


@dataclass(frozen=True)
class SampleRegion:
    """The normal scores at which a mixture's log copula density is at least `min_log_density`."""

    mixture: ScoreMixture
    min_log_density: float


def evaluate_inequalities(text: str, variables: Mapping[str, Any]) -> BoolArray:
    """Evaluate inequalities joined by `and` (or `;`) and then by `or`, broadcasting `variables`."""
    result: Any = np.False_
    for conjunction in re.split(r"\bor\b|\|+", text):
        is_satisfied: Any = np.True_
        for term in re.split(r"\band\b|&+|;", conjunction):
            if not re.search("[<>]", term) or term.count("(") != term.count(")"):
                raise InputError(
                    f"'{term.strip()}' in '{text}' is not an inequality. Write terms such "
                    "as a+b<1, joined by 'and' or 'or', with no brackets around a join."
                )
            with np.errstate(all="ignore"):
                is_satisfied = is_satisfied & (
                    np.asarray(evaluate_with_parameters(term, variables)) > 0
                )
        result = result | is_satisfied
    return result
