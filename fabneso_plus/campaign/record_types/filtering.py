"""Stored types of a filter's checkpoints."""

from fabneso_plus.campaign.record_types import RecordType

RECORD_TYPES = (
    RecordType(
        "filter_checkpoint",
        "campaign.filter_checkpoints.FilterCheckpoint",
        {"state": "posterior", "stretches": "segment_names"},
        "campaign.assimilation.checkpoints.Checkpoint",
    ),
    RecordType(
        "ensemble_state",
        "uq.filtering.ensemble.Ensemble",
        {"members": "members", "correlations": "correlations"},
        "uq.filtering.ensemble.Ensemble",
    ),
    RecordType(
        "particle_state",
        "uq.filtering.particle.Particles",
        {"parents": "parents", "rows": "parent_indices"}
        | {"log_weights": "log_weights", "has_missed": "was_outlier"},
        "uq.filtering.particle.Particles",
    ),
    RecordType(
        "three_d_var_state",
        "uq.filtering.variational.ThreeDVarAnalysis",
        {"mean": "mean", "excess": "observed_variance", "expected": "expected_variance"},
        "uq.filtering.variational.Analysis",
    ),
    RecordType(
        "four_d_var_state",
        "uq.filtering.variational.Window",
        {"controls": "controls", "rows": "observations", "transform": "transform"}
        | {"predicted": "predicted", "members": "members"},
        "uq.filtering.variational.Window",
    ),
    RecordType(
        "ensemble_transform",
        "uq.filtering.transforms.EnsembleTransform",
        {name: name for name in ("shift", "directions", "scales", "inflation")},
        "uq.filtering.transforms.Transform",
    ),
    RecordType(
        "kalman_state",
        "uq.filtering.kalman.Gaussian",
        {"mean": "mean", "covariance": "covariance", "jacobian": "jacobian"},
        "uq.filtering.kalman.Gaussian",
    ),
)
