"""Stored types of the emulator kinds other than the default."""

from fabneso_plus.campaign.record_types import RecordType

RECORD_TYPES = (
    RecordType(
        "deep_process",
        "uq.emulators.deep.process.DeepProcess",
        {
            "imputations": "imputations",
            "held_out_mean": "held_out_mean",
            "held_out_variance": "held_out_variance",
            "ordinary": "stationary",
            "share": "stationary_weight",
            "narrowing": "std_factor",
        },
        "uq.emulators.deep.DeepProcess",
    ),
    RecordType(
        "deep_imputation",
        "uq.emulators.deep.process.Imputation",
        {"layers": "layers", "deviations": "deviations"},
        "uq.emulators.deep.Imputation",
    ),
    RecordType(
        "selected_emulator",
        "uq.emulators.kinds.auto.SelectedEmulator",
        {
            "emulator": "emulator",
            "kind": "kind",
            "contenders": "scores_by_kind",
            "held_out_mean": "held_out_mean",
            "held_out_variance": "held_out_variance",
        },
        "uq.emulators.kinds.auto.ChosenEmulator",
    ),
    RecordType(
        "emulator_score",
        "uq.emulators.kinds.auto.KindScore",
        {"kind": "kind", "nrmse": "nrmse", "coverage": "coverage", "score": "score"},
        "uq.emulators.kinds.auto.Contender",
    ),
    RecordType(
        "heteroscedastic_emulator",
        "uq.emulators.kinds.heteroscedastic.HeteroscedasticEmulator",
        {"components": "components", "groups": "groups", "n_run": "run_count"},
        "uq.emulators.kinds.heteroscedastic.NoisyComponents",
    ),
    RecordType(
        "heteroscedastic_process",
        "uq.emulators.kinds.heteroscedastic.HeteroscedasticProcess",
        {
            "mean": "mean",
            "bends": "warping",
            "log_noise": "log_noise",
            "places": "group_indices",
            "source": "source",
        },
        "uq.emulators.kinds.heteroscedastic.NoisyProcess",
    ),
    RecordType(
        "link",
        "uq.emulators.kinds.linked.Link",
        {
            "name": "name",
            "columns": "columns",
            "inputs": "inputs",
            "components": "components",
            "processes": "processes",
        },
        "uq.emulators.kinds.linked.Link",
    ),
    RecordType(
        "linked_emulator",
        "uq.emulators.kinds.linked.LinkedEmulator",
        {"links": "links"},
        "uq.emulators.kinds.linked.LinkedEmulator",
    ),
    RecordType(
        "kronecker_regression",
        "uq.emulators.kinds.outer_product.KroneckerRegression",
        {"covariance": "covariance", "cosines": "cosines", "regressors": "regressors"},
        "uq.emulators.kinds.outer_product.KroneckerRegression",
    ),
    RecordType(
        "outer_product_emulator",
        "uq.emulators.kinds.outer_product.OuterProductEmulator",
        {
            "regression": "regression",
            "average": "average",
            "scale": "scale",
            "order": "order",
            "spreads": "variance_factors",
            "basis": "basis",
        },
        "uq.emulators.kinds.outer_product.OuterProductEmulator",
    ),
    RecordType(
        "separable_covariance",
        "uq.gp.separable.SeparableCovariance",
        {
            "points": "points",
            "n_location": "location_count",
            "kernel": "kernel",
            "logs": "log_parameters",
        },
        "uq.emulators.separable.SeparableCovariance",
    ),
    RecordType(
        "tree_split",
        "uq.emulators.kinds.treed_gp.TreeSplit",
        {
            "whole": "parent",
            "direction": "direction",
            "gap": "gap",
            "below": "below",
            "above": "above",
        },
        "uq.emulators.kinds.treed_gp.Split",
    ),
    RecordType(
        "treed_process",
        "uq.emulators.kinds.treed_gp.TreedProcess",
        {"root": "root"},
        "uq.emulators.kinds.treed_gp.Tree",
    ),
    RecordType(
        "simplex_emulator",
        "uq.emulators.simplex.interpolant.SimplexEmulator",
        {"points": "points", "values": "values", "order": "order"},
        "uq.emulators.simplex.interpolant.SimplexEmulator",
    ),
    RecordType(
        "subspace_network",
        "uq.emulators.subspace.network.Network",
        {"directions": "directions", "hidden": "hidden", "output": "output"},
        "uq.emulators.subspace.network.Network",
    ),
    RecordType(
        "network_emulator",
        "uq.emulators.subspace.ridge.NetworkEmulator",
        {"network": "network", "variance": "variance"},
        "uq.emulators.subspace.ridge.NetworkLink",
    ),
    RecordType(
        "ridge_emulator",
        "uq.emulators.subspace.ridge.RidgeEmulator",
        {
            "centre": "centre",
            "directions": "directions",
            "eigenvalues": "eigenvalues",
            "errors": "errors",
            "link": "link",
            "kernel_eigenvalues": "kernel_eigenvalues",
        },
        "uq.emulators.subspace.ridge.Ridge",
    ),
)
