import numpy as np
import pytest

from fabneso_plus.errors import InputError, OutputError
from fabneso_plus.io.output_expressions import (
    evaluate_output_expression,
    validate_output_expression,
)
from fabneso_plus.io.series import Series

# The steps grow by a factor of 800, so an unweighted mean is far from the exact one.
TIMES = 4 * np.linspace(0, 1, 401) ** 2
VARIABLES = {
    "E": Series(3 * np.exp(0.7 * TIMES), TIMES),
    "line": Series(2 * TIMES, TIMES),
    "coarse": Series(np.array([1.0, 2.0, 3.0]), np.array([1.0, 2.0, 3.0])),
    "wave": Series(5 + TIMES + np.sin(2 * np.pi * 1.37 * TIMES + 1), TIMES),
    "probes": Series(np.outer(TIMES, [1, 10]), TIMES),
    "plain": Series(np.array([1.0, 2.0, 6.0])),
    "k": 2,
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("growth_rate(E, 1, 3)", 0.7),
        ("mean(line)", 4),
        ("mean(line, 2, 4)", 6),
        ("std(line)", 8 / 12**0.5),
        ("integral(line, 1, k)", 3),
        ("max(line) / min(line, 1, 2)", 4),
        ("argmax(-abs(line - 2))", 1),
        ("at(line, 1.2345)", 2.469),
        ("frequency(wave)", 1.37),
        ("frequency(wave * 1e19, 1, 4)", 1.37),
        ("integral(line * coarse)", 52 / 3),
        ("integral(line * coarse) / integral(coarse * 0 + 1)", 26 / 3),
        ("mean(column(probes / (1 + 0 * line), 1))", 20),
        ("mean(plain) + mean(plain, 1, 2)", 7),
        ("max(k, 5) + hypot(3, 4) + log1p(0) + cos(PI)", 9),
        ("mean(line > 4)", 0.5),
    ],
)
def test_expression_matches_exact_value(text, expected):
    tolerance = 0.02 if "coarse" in text or ">" in text else 1e-4
    validate_output_expression(text, VARIABLES)
    assert evaluate_output_expression(text, VARIABLES) == pytest.approx(expected, rel=tolerance)


def test_elementwise_result_keeps_coordinate():
    result = evaluate_output_expression("log(E / 3) ^ 2", VARIABLES)
    np.testing.assert_allclose(result.values, (0.7 * result.coordinate) ** 2, atol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("at(E, 4.1)", "4.1 is outside its coordinate"),
        ("mean(E, 3, 5)", "5 is outside its coordinate"),
        ("mean(E, 3, 1)", "is empty"),
        ("growth_rate(line)", "all positive"),
        ("mean(k)", "must be an array"),
        ("E + plain", "shapes"),
    ],
)
def test_undefined_value_raises_output_error(text, message):
    with pytest.raises(OutputError, match=message):
        evaluate_output_expression(text, VARIABLES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mean(lines)", "Did you mean 'line'"),
        ("growthrate(E)", "Did you mean 'growth_rate'"),
        ("mean(E, 1)", "takes 1 or 3"),
        ("E.values", "not a number"),
    ],
)
def test_invalid_expression_is_rejected_without_values(text, message):
    with pytest.raises(InputError, match=message):
        validate_output_expression(text, VARIABLES)
