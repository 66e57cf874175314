"""A filter's checkpoints. Its runs are in no journal, so every release must read these files.

A checkpoint is the posterior after some steps, and is named by the digest of their observations.
The estimates up to it lie in immutable segments, so that saving costs the same at every step.
"""

import hashlib
import shutil
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.campaign.records import load_record, save_record
from fabneso_plus.io.files import compute_digest, write_text
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.filtering.base import FilterState, stack_estimates
from fabneso_plus.uq.filtering.estimates import Estimate

# The field of `Estimate` under each key of a segment, and of filter.h5, filter.nc and steps.csv.
STATISTIC_FIELDS = {"ess": "ess", "log_likelihood": "log_likelihood", "surprise": "nis"} | {
    "distinct": "distinct_count",
    "stages": "stage_count",
    "particle_share": "particle_fraction",
    "radius": "radius",
}
_ARRAY_KEYS = ("mean", "variance", "parameters", "sensors", "weights")
_ESTIMATE_FIELDS = STATISTIC_FIELDS | {key: key for key in _ARRAY_KEYS}
_USAGE_KEYS = ("runs", "failed", "rounds", "call")
# The keys of state_space that a model's digest holds, in order, by the name of their section.
_NOISE_KEYS = "std covariance matern"
_SECTION_KEYS = {
    "state_space": "initial state_noise observe dimension fields coordinates period files"
    " background",
    "initial": f"{_NOISE_KEYS} mean",
    "matern": "std length smoothness",
    "observe": "indices matrix points field",
    "files": "input output dataset",
} | dict.fromkeys(["state_noise", "background"], _NOISE_KEYS)

_MAX_SAVING_FRACTION = 0.05  # of the wall time, where steps are too quick to save every one
_MIN_SAVING_INTERVAL = 1.0  # seconds
_SMALL_SEGMENT_BYTES = 2**22  # segments below this mean size are merged at the end


def serialise_section(section: Any, name: str = "state_space") -> Any:
    """Return a section of config.yml as format 1 hashes it."""
    if section is None or name not in _SECTION_KEYS:
        return section
    return {
        key: serialise_section(getattr(section, key), key) for key in _SECTION_KEYS[name].split()
    }


def serialise_space(space: ParameterSpace) -> str:
    """Return the estimated parameters as format 1 hashes them."""
    items = ", ".join(
        f"Distribution(kind={prior.kind!r}, arguments={prior.arguments!r}, "
        f"grid_points={prior.grid_points!r}, plausible={prior.plausible!r})"
        for prior in space.distributions
    )
    items += "," if space.dimension == 1 else ""
    return f"ParameterSpace(names={space.names!r}, distributions=({items}))"


def compute_filter_key(
    model_digest: str, name: str, seed: int, member_count: int, tuning: Mapping[str, Any]
) -> str:
    """Return the name of a filter's checkpoint directory. `tuning` has the options that are set."""
    keys = ("inflation", "radius", "jitter", "resample_below")
    settings = (
        f"Settings(n_member={member_count}, seed={seed}, "
        + "".join(f"{key}={tuning.get(key)!r}, " for key in keys)
        + f"window={tuning.get('window', 2)}, "
        + f"is_strong={tuning.get('constraint') == 'strong'}, background=None)"
    )
    # An option that format 1 lacks changes the key only if it is set.
    newer = sorted(
        item for item in tuning.items() if item[0] not in (*keys, "window", "constraint")
    )
    return compute_digest(model_digest, name, settings, *newer)


def discard_failed_checkpoints(directory: Path, retries: int) -> bool:
    """Delete a filter's checkpoints if runs failed under fewer `retries`, and return whether so."""
    path = directory / "retries"
    if retries <= (int(path.read_text()) if path.exists() else 0):
        return False
    segments = map(load_record, directory.glob("estimates_*.h5"))
    if has_failures := any(segment["failed"].any() for segment in segments):
        shutil.rmtree(directory)
    write_text(path, str(retries))
    return has_failures


@dataclass(frozen=True)
class FilterCheckpoint:
    posterior: Any
    segment_names: tuple[str, ...]


@dataclass
class FilterCheckpointer:
    """The `Checkpointer` of a `FilterState`. Call `flush_state` when the loop ends, for any reason.

    Attributes:
        observations: Shape (steps, sensors). Steps after `data_step_count` are a forecast, whose
            checkpoint does not replace the one at the end of the data.
        counts: The runs, failures and rounds of the current step, which the caller updates.
        saves_every_step: Otherwise, the interval between saves follows their cost.
    """

    directory: Path
    observations: FloatArray
    data_step_count: int
    counts: Counter[str]
    call_id: str
    log_message: Callable[[str], object]
    saves_every_step: bool = False
    _state: FilterState[Any] | None = None
    _usage: dict[int, list[int]] = field(default_factory=dict)
    _segment_names: tuple[str, ...] = ()
    _saved_step: int = -1
    _saved_path: Path | None = None
    _next_save_time: float = 0.0

    @property
    def runs_directory(self) -> Path:
        """Holds the runs of the steps that are not yet saved."""
        return self.directory / "runs"

    def load_checkpoint(self) -> FilterState[Any] | None:
        self._usage[0] = [0, 0, 0, int(self.call_id, 16)]
        self._next_save_time = time.monotonic() + _MIN_SAVING_INTERVAL
        for path in sorted(self.directory.glob("state_*.h5"), reverse=True):
            step = int(path.name.split("_")[1])
            if step <= len(self.observations) and path.name.startswith(
                f"state_{self._format_id(step)}"
            ):
                checkpoint, estimates = load_record(path), []
                for segment in (
                    load_record(self.directory / name) for name in checkpoint.segment_names
                ):
                    for row, index in enumerate(segment["step"].tolist()):
                        values = {name: segment[key][row] for key, name in _ESTIMATE_FIELDS.items()}
                        estimates.append(Estimate(**values))
                        self._usage[index] = [segment[key][row] for key in _USAGE_KEYS]
                self._state = FilterState(
                    step, len(self.observations), checkpoint.posterior, estimates
                )
                self._saved_step, self._saved_path = step, path
                self._segment_names = checkpoint.segment_names
                self.log_message(f"Resuming from step {step}.")
                break
        return self._state

    def save_checkpoint(self, state: FilterState[Any]) -> None:
        counts = [self.counts.pop(key, 0) for key in _USAGE_KEYS[:-1]]
        self._usage[state.step] = [*counts, int(self.call_id, 16)]
        self._state = state
        is_due = self.saves_every_step or time.monotonic() > self._next_save_time
        if is_due or state.step == self.data_step_count:
            self.flush_state()
            shutil.rmtree(self.runs_directory, ignore_errors=True)

    def flush_state(self) -> None:
        if self._state and self._state.step > self._saved_step:
            start = time.monotonic()
            self._write_checkpoint(self._state, self._saved_step + 1, self._segment_names)
            interval = max(_MIN_SAVING_INTERVAL, (time.monotonic() - start) / _MAX_SAVING_FRACTION)
            self._next_save_time = time.monotonic() + interval

    def compact_segments(self) -> None:
        """Merge many small segments into one, and delete those that no checkpoint refers to."""
        if self._state is None or len(names := self._segment_names) < 2:
            return
        mean_size = np.mean([(self.directory / name).stat().st_size for name in names])
        if self._state.step == self.data_step_count and mean_size < _SMALL_SEGMENT_BYTES:
            self._write_checkpoint(self._state, 0, ())
        checkpoints = map(load_record, self.directory.glob("state_*.h5"))
        referenced = {name for checkpoint in checkpoints for name in checkpoint.segment_names}
        for path in self.directory.glob("estimates_*.h5"):
            if path.name not in referenced:
                path.unlink()

    def collect_usage(self, steps: range) -> dict[str, IntArray]:
        """Return the runs, failures, rounds and calling command of each of `steps`."""
        return dict(
            zip(_USAGE_KEYS, np.array([self._usage[step] for step in steps]).T, strict=True)
        )

    def _write_checkpoint(
        self, state: FilterState[Any], start: int, earlier: tuple[str, ...]
    ) -> None:
        steps, identifier = range(start, state.step + 1), self._format_id(state.step)
        history = stack_estimates(state.estimates[start : steps.stop])
        segment = {key: getattr(history, name) for key, name in _ESTIMATE_FIELDS.items()}
        segment |= self.collect_usage(steps) | {"step": np.array(steps)}
        names = (*earlier, f"estimates_{identifier}_from_{start}.h5")
        save_record(self.directory / names[-1], segment)
        is_forecast = state.step > self.data_step_count
        path = self.directory / f"state_{identifier}_{'forecast' if is_forecast else 'data'}.h5"
        save_record(path, FilterCheckpoint(state.posterior, names))
        outdated = set(self.directory.glob("state_*_forecast.h5"))
        if self._saved_path and not is_forecast:
            outdated.add(self._saved_path)
        self._saved_step, self._saved_path, self._segment_names = state.step, path, names
        for outdated_path in outdated - {path}:
            outdated_path.unlink(missing_ok=True)

    def _format_id(self, step: int) -> str:
        values = np.where(np.isnan(self.observations[:step]), np.inf, self.observations[:step])
        return f"{step:09d}_{hashlib.sha256(values.tobytes()).hexdigest()[:16]}"
