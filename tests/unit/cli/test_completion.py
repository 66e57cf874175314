"""Completion candidates."""

import pytest

from fabneso_plus.cli.completion import complete_line


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("fabsim loc", ["localhost "]),
        ("fabsim localhost pce", ["pce_analysis"]),
        ("fabsim localhost run:ishi", ["run:ishigami"]),
        ("fabsim localhost ensemble:x,des", ["ensemble:x,design="]),
        (
            "fabsim localhost ensemble:x,design=s",
            ["ensemble:x,design=sobol", "ensemble:x,design=sparse_grid"],
        ),
    ],
)
def test_complete_line(workspace, line, expected):
    assert complete_line(line) == expected
