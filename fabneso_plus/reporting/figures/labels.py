"""Replace the generic text of a drawn figure with the config's labels, units and names."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from fabneso_plus.config.model import Config, OutputSpec

_TIME_SERIES_FILE = re.compile(
    r"\.(his|mdl|eny|avg|err|int|fce|ecg)$|postProcessing/.*(0|\{all\})/"
)
# The phrases in which figures name an output, and whether the axis then has the output's unit.
_PHRASES = {
    r"()(.+)()": True,
    r"(standard deviation of |mu_star: mean absolute effect on )(.+)()": True,
    r"()(.+)( from the solver)": True,
    r"(.+ of )(.+)()": False,
    r"()(.+?)(: .+)": False,
}


@dataclass(frozen=True)
class OutputLabels:
    label: str
    unit: str | None
    coordinate: str | None
    probe_names: tuple[str, ...]

    def append_unit(self, text: str) -> str:
        return f"{text} ({self.unit})" if self.unit else text


def collect_output_labels(config: Config) -> dict[str, OutputLabels]:
    """Return the labels of each declared output, also under each experiment's name for it."""
    sections = (*(stage.outputs for stage in config.solver), config.outputs)
    specs = {name: specs[0] for section in sections for name, specs in section.items()}
    coordinates = {name: _name_coordinate(spec) for name, spec in specs.items()}
    for name, spec in specs.items():
        # A derived output has the coordinate of the outputs that it uses.
        used = {coordinates.get(word) for word in re.findall(r"\w+", spec.expression or "")}
        if not coordinates[name] and len(used := used - {None}) == 1:
            coordinates[name] = used.pop()
    return {
        f"{experiment}.{name}" if experiment else name: OutputLabels(
            (spec.label or name) + (f", {experiment}" if experiment else ""),
            spec.unit,
            coordinates[name],
            spec.probe_names or (),
        )
        for name, spec in specs.items()
        for experiment in ("", *config.experiments)
    }


def _name_coordinate(spec: OutputSpec) -> str | None:
    if spec.coordinate_label:
        return spec.coordinate_label
    if spec.coordinate and not spec.coordinate.isdecimal():
        return PurePosixPath(spec.coordinate).name
    if "{step}" in f"{spec.file}{spec.dataset}":
        return "time" if str(spec.file).startswith("{step}/") else "step"
    if spec.line:
        dimension = len(spec.line) // 2
        axes = [a for a in range(dimension) if spec.line[1 + a] != spec.line[1 + dimension + a]]
        return "xyz"[axes[0]] if len(axes) == 1 else "distance along the line"
    return "time" if _TIME_SERIES_FILE.search(spec.file or "") else None


def apply_labels(figure: Any, labels: Mapping[str, OutputLabels]) -> None:
    """Relabel a Matplotlib figure, whose texts name outputs, "coordinate" and "column N"."""
    subjects = {axes: _relabel_output_names(axes, labels) for axes in figure.axes}
    # A panel that names no output shares that of its neighbour.
    subject = next(filter(None, subjects.values()), None)
    for axes in figure.axes:
        if (subject := subjects[axes] or subject) is None:
            return
        if axes.get_xlabel() == "coordinate" and subject.coordinate:
            axes.xaxis.label.set_text(subject.coordinate)
        legend_texts = axes.get_legend().get_texts() if axes.get_legend() else ()
        for text in (axes.title, *legend_texts):
            text.set_text(_name_probe(text.get_text(), subject))
        for line in axes.lines:
            line.set_label(_name_probe(line.get_label(), subject))


def _name_probe(text: str, output: OutputLabels) -> str:
    match = re.fullmatch(r"column (\d+)", text)
    has_name = match and int(match[1]) < len(output.probe_names)
    return output.probe_names[int(match[1])] if match and has_name else text


def _relabel_output_names(axes: Any, labels: Mapping[str, OutputLabels]) -> OutputLabels | None:
    """Return the output that the panel names, if it names one."""
    subject = None
    for text in (axes.title, axes.xaxis.label, axes.yaxis.label):
        for output, replacement in _iterate_replacements(text.get_text(), labels):
            subject = output
            text.set_text(replacement)
            break
    return subject


def _iterate_replacements(
    text: str, labels: Mapping[str, OutputLabels]
) -> Iterator[tuple[OutputLabels, str]]:
    for pattern, has_unit in _PHRASES.items():
        if (match := re.fullmatch(pattern, text)) and (output := labels.get(match[2])):
            phrase = match[1] + output.label + match[3]
            yield output, output.append_unit(phrase) if has_unit else phrase
