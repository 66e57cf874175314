import pytest

from fabneso_plus.campaign.build_migration import migrate_format_1_builds

PROGRAMS_ONLY, OUTDATED, CURRENT = 1, 2, 3


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ([], [CURRENT]),
        ([CURRENT], [CURRENT]),
        ([OUTDATED], [CURRENT]),
        ([PROGRAMS_ONLY], [PROGRAMS_ONLY, CURRENT]),
        ([PROGRAMS_ONLY, CURRENT], [PROGRAMS_ONLY, CURRENT]),
        ([PROGRAMS_ONLY, OUTDATED], [CURRENT]),
    ],
)
def test_programs_only_digest_is_valid_until_dependencies_change(stored, expected):
    assert migrate_format_1_builds(stored, CURRENT, PROGRAMS_ONLY) == expected
