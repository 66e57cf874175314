"""Stored types of the multi-fidelity emulator."""

from fabneso_plus.campaign.record_types import RecordType

RECORD_TYPES = (
    RecordType(
        "co_kriging_emulator",
        "uq.emulators.kinds.multi_fidelity.CoKrigingEmulator",
        {
            "coarse": "coarse",
            "coarse_name": "coarse_name",
            "scale": "scale",
            "scale_variance": "scale_variance",
            "correction": "correction",
            "coarse_process": "coarse_process",
            "std_factor": "std_factor",
            "held_out_mean": "held_out_mean",
            "held_out_variance": "held_out_variance",
        },
    ),
)
