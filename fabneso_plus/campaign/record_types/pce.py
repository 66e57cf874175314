"""Stored types of polynomial chaos."""

from fabneso_plus.campaign.record_types import RecordType

RECORD_TYPES = (
    RecordType(
        "expansion",
        "uq.pce.expansion.Expansion",
        {
            "space": "space",
            "terms": "terms",
            "coefficients": "coefficients",
            "in_probabilities": "in_probabilities",
        },
        "uq.chaos.expansion.Expansion",
    ),
    RecordType(
        "factored_expansion",
        "uq.pce.factored_expansion.FactoredExpansion",
        {key: key for key in ("space", "terms", "coefficients", "in_probabilities", "loadings")},
    ),
    RecordType(
        "polynomial_emulator",
        "uq.emulators.kinds.polynomial.PolynomialEmulator",
        {"expansion": "expansion", "variance": "variance"},
    ),
)
