"""Render parameter values into the input files and arguments of one run."""

import gzip
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from fabneso_plus.errors import InputError
from fabneso_plus.io.expressions import CONSTANTS, evaluate_expression
from fabneso_plus.io.files import replace_atomically
from fabneso_plus.solver.nektar.session import (
    CONDITIONS,
    PARTICLES,
    SESSION_SUFFIXES,
    Session,
    find_block,
)
from fabneso_plus.solver.nektar.settings import find_settings, replace_settings
from fabneso_plus.solver.protocol import ParameterValues
from fabneso_plus.solver.staging import StagedFiles

_MAX_INLINE_MESH_BYTES = 1_000_000
_YAML_SUFFIXES = (".yml", ".yaml", ".ymmsl")


def normalize_value(value: Any) -> Any:
    """Convert an integral float to int, so that it is written without a decimal point."""
    is_integral = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return int(value) if is_integral else value


@dataclass(frozen=True)
class RunInputs:
    """The inputs of an executable. File names are relative to the config's `directory`.

    Attributes:
        templates: Jinja sources, by the name of the rendered file.
        sessions: The files whose ``<P>`` entries can be set.
        meshes: For each session whose geometry was split off, the name of the shared mesh file.
        static: The inputs that are copied or linked unchanged.
        directories: The config's directories that hold no input.
        overlay_files: The paths of the static inputs that are outside `directory`.
        settings: The SOLVERINFO, scheme and NUMMODES values of each session that has some.
    """

    directory: Path
    arguments: tuple[str, ...]
    templates: Mapping[str, str]
    sessions: Mapping[str, Session]
    meshes: Mapping[str, str]
    static: tuple[str, ...]
    directories: tuple[str, ...] = ()
    overlay_files: Mapping[str, Path] = field(default_factory=dict)
    settings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def load(
        cls, directory: Path, names: Sequence[str], arguments: Sequence[str], added: Sequence[str]
    ) -> Self:
        """Load the files `names`, and define the parameters `added` in their sessions."""
        sources = {n[:-3]: (directory / n).read_bytes() for n in names if n.endswith(".j2")}
        plain = [name for name in names if not name.endswith(".j2") and name not in sources]
        available = [name for name in (*plain, *sources) if name.endswith(SESSION_SUFFIXES)]
        passed = [name for text in arguments if (name := Path(text).as_posix()) in available]
        candidates = {
            n: Session.parse(sources[n]) if n in sources else Session.read(directory / n)
            for n in passed or available
        }
        # Nektar++ replaces a top-level block with that of the last file that has one.
        blocks = (CONDITIONS, PARTICLES)
        owners = {b: n for n in passed for b in blocks if find_block(candidates[n].content, b)}
        sessions, meshes = {}, {}
        for name, session in candidates.items():
            active = [block for block in blocks if owners.get(block, name) == name]
            if not any(entry.block in active for entry in session.entries):
                continue
            start, end = find_block(session.content, b"GEOMETRY") or (0, 0)
            if end - start > _MAX_INLINE_MESH_BYTES and name in arguments and name not in sources:
                session = Session.parse(session.content[:start] + session.content[end:])
                meshes[name] = f"{get_session_stem(name)}_geometry.xml"
            session = session.add_parameters(added)
            entries = tuple(entry for entry in session.entries if entry.block in active)
            sessions[name] = replace(session, entries=entries)
        templates = {name: data.decode(errors="surrogateescape") for name, data in sources.items()}
        static = tuple(name for name in plain if name not in sessions)
        settings = {
            name: {item.name: item.value for item in reversed(items)}
            for name, session in candidates.items()
            if (items := find_settings(session.content))
        }
        return cls(
            directory, tuple(arguments), templates, sessions, meshes, static, settings=settings
        )

    def add_unkeyed_files(self, names: Sequence[str], directories: Sequence[str]) -> Self:
        """Add the files that runs see unchanged, but that are not part of their keys."""
        visible = (name for name in names if name not in self.templates)
        return replace(self, static=(*self.static, *visible), directories=tuple(directories))

    def overlay(self, files: Mapping[str, Path]) -> Self:
        """Add static `files`, which replace any inputs of the same names."""
        return replace(
            self,
            templates={k: v for k, v in self.templates.items() if k not in files},
            sessions={k: v for k, v in self.sessions.items() if k not in files},
            meshes={k: v for k, v in self.meshes.items() if k not in files},
            static=tuple(dict.fromkeys([*self.static, *files])),
            overlay_files=files,
        )

    @cached_property
    def variables(self) -> frozenset[str]:
        """The undeclared variables of the templates and arguments."""
        sources = {**self.templates, **{text: text for text in self.arguments if "{" in text}}
        return frozenset(name for item in sources.items() for name in _find_variables(*item))

    @cached_property
    def session_names(self) -> list[str]:
        return [name for session in self.sessions.values() for name in session.names]

    @property
    def conditions_name(self) -> str:
        """The session whose CONDITIONS count, or "" if there is none."""
        items = self.sessions.items()
        return next((n for n, s in items if any(e.block == CONDITIONS for e in s.entries)), "")

    @cached_property
    def setting_defaults(self) -> dict[str, str]:
        """The settings that no ``<P>`` entry or template variable hides, with their values."""
        hidden = {name.lower() for name in (*self.session_names, *self.variables)}
        items = (item for values in self.settings.values() for item in values.items())
        return {name: value for name, value in items if name.lower() not in hidden}

    def render(self, values: ParameterValues) -> tuple[dict[str, bytes], list[str]]:
        """Return the contents of the files that depend on `values`, and the arguments."""
        values = {name: normalize_value(value) for name, value in values.items()}
        files = {
            name: _render_template(name, source, values).encode(errors="surrogateescape")
            for name, source in self.templates.items()
        }
        texts = {name: str(value) for name, value in values.items() if np.isscalar(value)}
        for name, session in self.sessions.items():
            if name in files:
                untemplated = {key: texts[key] for key in texts.keys() - self.variables}
                files[name] = Session.parse(files[name]).replace_values(untemplated)
            else:
                files[name] = session.replace_values(texts)
        changes = {name: values[name] for name in self.setting_defaults if name in values}
        for name in (name for name, own in self.settings.items() if own.keys() & changes.keys()):
            original = files.get(name) or Session.read(self.directory / name).content
            # An unchanged static file stays out of the run's key.
            if (content := replace_settings(original, changes)) != original:
                files[name] = content
        for name, value in values.items():
            if isinstance(value, list):
                files[f"{name}.txt"] = "".join(f"{item!r}\n" for item in value).encode()
        arguments = []
        for text in self.arguments:
            arguments.append(_render_template(text, text, values) if "{" in text else text)
            arguments += [self.meshes[text]] if text in self.meshes else []
        return files, arguments

    def render_sessions(self, values: ParameterValues) -> tuple[list[str], list[bytes]]:
        """Return the session arguments, and contents in which later blocks override earlier."""
        files, arguments = self.render(values)
        names = [name for name in arguments if name.endswith(SESSION_SUFFIXES)]
        # A geometry that was split off is read from the original session.
        contents = [Session.read(self.directory / name).content for name in self.meshes]
        for name in (name for name in names if name not in self.meshes.values()):
            contents.append(files.get(name) or Session.read(self.directory / name).content)
        return names, contents

    def write(self, directory: Path, values: ParameterValues) -> StagedFiles:
        """Write a run's inputs into the empty `directory`."""
        files, arguments = self.render(values)
        for parent in {*(name.rpartition("/")[0] for name in files), *self.directories} - {""}:
            (directory / parent).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            target = directory / name
            target.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
            if name in self.templates:
                target.chmod((self.directory / f"{name}.j2").stat().st_mode | 0o200)
        sources = {
            n: self.overlay_files.get(n) or self.directory / n
            for n in self.static
            if n not in files
        }
        staged = StagedFiles.create(directory, sources)
        for session, mesh in self.meshes.items():
            staged.link_file(mesh, _extract_geometry(self.directory / session))
        first = next((n for n in (*arguments, *self.sessions) if n.endswith(SESSION_SUFFIXES)), "")
        tuning_file = directory / f"{get_session_stem(first)}.opt"
        if (first in self.sessions or first in self.static) and not tuning_file.exists():
            # Without this file, Nektar++ first spends 3 s timing its kernels.
            tuning_file.write_text("<NEKTAR />\n")
        return staged

    def validate_values(self, values: ParameterValues) -> None:
        for name, session in self.sessions.items():
            _validate_session(name, session, values)
        # Nektar++ crashes with no message on a name that is not defined before its use.
        defined: dict[str, Any] = {}
        entries = [entry for session in self.sessions.values() for entry in session.entries]
        for entry in sorted(entries, key=lambda entry: entry.block == PARTICLES):
            if isinstance(text := values.get(entry.name), str):
                try:
                    evaluate_expression(text, defined)
                except InputError as error:
                    raise InputError(f"Parameter {entry.name}={text}: {error}") from None
            defined[entry.name] = np.float64(np.nan)
        self.render(values)

    def validate_linked_files(self) -> None:
        for name, session in self.sessions.items():
            for linked in session.list_linked_files():
                if re.search("[%{]", linked) or Path(linked).is_absolute():
                    continue
                if ".." in Path(linked).parts or not any(self.directory.glob(f"{linked}*")):
                    raise InputError(
                        f"{name} names the file {linked}. Copy or link it into {self.directory}."
                    )


def get_session_stem(name: str) -> str:
    return name.removesuffix(".gz").removesuffix(".xml")


def render_arguments(arguments: Sequence[str], values: ParameterValues) -> list[str]:
    values = {name: normalize_value(value) for name, value in values.items()}
    return [_render_template(text, text, values) for text in arguments]


def _format_yaml_value(value: Any) -> Any:
    """Write 1e-05 as 1.0e-05, because YAML 1.1 reads the former as a string."""
    return re.sub(r"^(-?\d)e", r"\1.0e", str(value)) if isinstance(value, float) else value


def _validate_session(name: str, session: Session, values: ParameterValues) -> None:
    if b"<NEKTAR" in session.content and b"</NEKTAR" not in session.content:
        raise InputError(f"{name} is truncated: it has no </NEKTAR>. Restore the file.")
    for shadowed in values.keys() & CONSTANTS.keys() & set(session.names):
        if shadowed in session.find_referenced_names():
            raise InputError(
                f"In the expressions of {name}, Nektar++'s constant {shadowed} shadows the "
                "parameter of that name. Rename the parameter in that file."
            )


def _extract_geometry(session_path: Path) -> Path:
    path = session_path.with_name(f".{get_session_stem(session_path.name)}_geometry.xml")
    if not path.exists():
        content = Session.read(session_path).content
        span = slice(*find_block(content, b"GEOMETRY") or ())
        with replace_atomically(path) as temporary:
            temporary.write_bytes(b"<NEKTAR>\n%b\n</NEKTAR>\n" % content[span])
    return path


@lru_cache(maxsize=256)
def _compile_template(source: str, is_yaml: bool) -> Any:
    import jinja2

    return jinja2.Template(
        source,
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        finalize=_format_yaml_value if is_yaml else None,
    )


def _find_variables(name: str, source: str) -> set[str]:
    import jinja2.meta

    try:
        return jinja2.meta.find_undeclared_variables(jinja2.Environment().parse(source))
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"The template {name}, line {error.lineno}: {error.message}") from None


def _render_template(name: str, source: str, values: ParameterValues) -> str:
    try:
        return _compile_template(source, name.endswith(_YAML_SUFFIXES)).render(values)
    except Exception as error:
        raise InputError(
            f"Cannot render the template {name}: {error}. Every variable in it needs a value, "
            "on the command line or under parameters in config.yml."
        ) from error
