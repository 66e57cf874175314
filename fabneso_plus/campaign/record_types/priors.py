"""Stored types of joint priors."""

from fabneso_plus.campaign.record_types import RecordType

RECORD_TYPES = (
    RecordType(
        "score_mixture",
        "uq.core.dependence.ScoreMixture",
        {key: key for key in ("columns", "weights", "means", "cholesky_factors")},
    ),
    RecordType(
        "constraint",
        "uq.core.constraints.Constraint",
        {"text": "text", "definitions": "definitions"},
    ),
    RecordType(
        "sample_region",
        "uq.core.constraints.SampleRegion",
        {"mixture": "mixture", "min_log_density": "min_log_density"},
    ),
    RecordType(
        "random_field",
        "uq.core.parameter_space.RandomField",
        {"name": "name", "start": "start", "coordinates": "coordinates"},
    ),
)
