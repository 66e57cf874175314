"""Stored types of parameter spaces, surrogates and the default emulator."""

from fabneso_plus.campaign.record_types import RecordType

RECORD_TYPES = (
    RecordType(
        "distribution",
        "uq.core.distributions.Distribution",
        {
            "kind": "kind",
            "arguments": "arguments",
            "grid_points": "grid_points",
            "plausible": "plausible",
        },
        "uq.distributions.Distribution",
    ),
    RecordType(
        "parameter_space",
        "uq.core.parameter_space.ParameterSpace",
        {"names": "names", "distributions": "distributions"},
        "uq.parameters.ParameterSpace",
    ),
    RecordType(
        "surrogate",
        "uq.emulators.surrogate.Surrogate",
        {
            "space": "space",
            "kind": "kind",
            "points": "points",
            "outputs": "outputs",
            "failures": "failed_points",
            "failing_share": "failure_fraction",
        },
        "uq.emulators.surrogate.Surrogate",
    ),
    RecordType(
        "fitted_output",
        "uq.emulators.surrogate.FittedOutput",
        {
            "emulator": "emulator",
            "shape": "shape",
            "validation": "validation",
            "widening": "std_factor",
            "coordinates": "coordinates",
        },
        "uq.emulators.surrogate.FittedOutput",
    ),
    RecordType(
        "cross_validation",
        "uq.emulators.validation.CrossValidation",
        {
            "values": "values",
            "mean": "mean",
            "variance": "variance",
            "weights": "weights",
            "doubt": "new_point_variance",
        },
        "uq.emulators.validation.Validation",
    ),
    RecordType(
        "gaussian_process",
        "uq.gp.process.GaussianProcess",
        {
            "points": "points",
            "values": "values",
            "kernel": "kernel",
            "lengths": "length_scales",
            "nugget": "nugget",
            "variances": "variances",
            "terms": "trend_terms",
            "noise": "noise",
        },
        "uq.emulators.process.GaussianProcess",
    ),
    RecordType(
        "cross_fitted_process",
        "uq.gp.cross_fitting.CrossFittedProcess",
        {
            "points": "points",
            "values": "values",
            "kernel": "kernel",
            "lengths": "length_scales",
            "nugget": "nugget",
            "variances": "variances",
            "terms": "trend_terms",
            "noise": "noise",
            "held_out_mean": "held_out_mean",
            "held_out_variance": "held_out_variance",
        },
        "uq.emulators.cross_fitting.CrossFittedProcess",
    ),
    RecordType(
        "gaussian_process_mixture",
        "uq.gp.hyperparameter_sampling.GaussianProcessMixture",
        {"draws": "processes"},
        "uq.emulators.sampling.SampledProcess",
    ),
    RecordType(
        "output_basis",
        "uq.emulators.output_basis.OutputBasis",
        {
            "mean": "mean",
            "basis": "basis",
            "projection": "projection",
            "truncation_variance": "truncation_variance",
        },
        "uq.emulators.components.Components",
    ),
    RecordType(
        "component_emulator",
        "uq.emulators.component_emulator.ComponentEmulator",
        {"components": "components", "groups": "groups", "n_run": "run_count"},
        "uq.emulators.reduced.ComponentEmulator",
    ),
    RecordType(
        "log_transform",
        "uq.emulators.log_transform.LogTransform",
        {"ratios": "input_range_ratios", "signs": "output_signs"},
        "uq.emulators.rescaling.Scales",
    ),
    RecordType(
        "log_transformed_emulator",
        "uq.emulators.log_transform.LogTransformedEmulator",
        {"inner": "inner", "scales": "transform", "noise": "log_noise_variance"},
        "uq.emulators.rescaling.RescaledEmulator",
    ),
)
