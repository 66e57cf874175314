"""Generate an initial config.yml from the files in a directory."""

import json
import re
from pathlib import Path

import jinja2

from fabneso_plus.config.model import DEFAULT_EXTRACTOR, Config
from fabneso_plus.errors import InputError
from fabneso_plus.io.files import SHIPPED_DIRECTORY
from fabneso_plus.solver.inputs import select_keyed_inputs
from fabneso_plus.solver.nektar.filters import draft_filter_outputs
from fabneso_plus.solver.nektar.session import CONDITIONS, SESSION_SUFFIXES, Session, find_block
from fabneso_plus.solver.rendering import RunInputs, get_session_stem

_EQUATION_TYPES = {
    "ADRSolver": "Laplace|Poisson|Helmholtz|Projection|(Uns|S)teady(Adv|Diff|React|Inv|Visc).*",
    "IncNavierStokesSolver": "(Uns|S)teady(Stokes|Oseen|NavierStokes|Linearised).*",
    "CompressibleFlowSolver": ".*CFE",
    "ShallowWaterSolver": ".*SWE|NonlinearPeregrine",
    "CardiacEPSolver": "Monodomain|Bidomain.*",
    "AcousticSolver": "APE|LEE",
    "PulseWaveSolver": "PulseWavePropagation",
    "DriftWaveSolver": "DriftWaveSystem",
    "Electrostatic2D3V": "PoissonPIC",
    "H3LAPD": "2Din3DHW",
    "DriftReduced": "2DHW|3DHW|LAPD|RogersRicci2D",
    "DriftPlane": "Blob2D",
    "SimpleSOL": "SimpleSOL.*",
}


def generate_config(directory: Path, solver: str | None) -> tuple[str, list[str]]:
    """Return the text of a config.yml, and the names of the parameters that it lists."""
    names = sorted(path.name for path in directory.iterdir() if path.is_file())
    nested = select_keyed_inputs(Config(directory=directory))
    names += [name for name in nested if "/" in name and name.endswith(".j2")]
    files = {n: Session.read(directory / n).content for n in names if n.endswith(SESSION_SUFFIXES)}
    conditions = [name for name in files if find_block(files[name], CONDITIONS)]
    meshes = [n for n in files if find_block(files[n], b"GEOMETRY") and n not in conditions]
    templates = [name.removesuffix(".j2") for name in names if name.endswith(".j2")]
    if not conditions and not templates:
        raise InputError(
            f"{directory} has no Nektar++ session with CONDITIONS, and no template ending in .j2. "
            "For another solver, copy its input to NAME.j2, with {{ name }} for each parameter."
        )
    arguments = ["conditions.xml"] if "conditions.xml" in conditions else conditions[:1]
    arguments += ["mesh.xml"] if "mesh.xml" in meshes else meshes[:1]
    arguments = arguments or templates[:1]
    inputs = RunInputs.load(directory, names, arguments, ())
    entries = {e.name: e.expression for s in inputs.sessions.values() for e in s.entries}
    template_variables = sorted(inputs.variables - {"seed"})
    session = re.sub(r"(?s)<!--.*?-->", "", files.get(arguments[0], b"").decode(errors="replace"))
    stem = get_session_stem(arguments[0])
    fields = re.findall(r"<V\s[^>]*>\s*([A-Za-z]\w*)\s*</V>", session)
    draft = draft_filter_outputs(session, stem, fields)
    jinja = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    jinja.filters["quote"] = _quote_value
    text = jinja.from_string((SHIPPED_DIRECTORY / "templates/config.yml.j2").read_text()).render(
        solver=solver or _infer_solver(session),
        arguments=arguments,
        unused=[name for name in (*conditions, *meshes) if name not in arguments],
        entries={name: " ".join(expression.split()) for name, expression in entries.items()},
        variables=template_variables,
        outputs=list((draft.outputs or _infer_error_output(session, fields)).items()),
        field_outputs=list(draft.field_outputs.items()),
        other_filters=draft.other_filters,
        field=f"{stem}.fld" if session else None,
        variable=next(iter(fields), "u"),
        has_extractor=DEFAULT_EXTRACTOR in names,
    )
    return text, [*entries, *template_variables]


def _quote_value(text: str | list[str]) -> str:
    if isinstance(text, list):
        return f"[{', '.join(map(_quote_value, text))}]"
    return text if re.fullmatch(r"[\w.][\w./+-]*", text) else json.dumps(text)


def _infer_solver(session: str) -> str | None:
    match = re.search(r"""(?i)EQTYPE["']?\s+VALUE\s*=\s*["']?(\w+)""", session)
    patterns = _EQUATION_TYPES.items()
    return match and next((n for n, pattern in patterns if re.fullmatch(pattern, match[1])), None)


def _infer_error_output(session: str, fields: list[str]) -> dict[str, dict[str, str]]:
    if fields and "ExactSolution" in session:
        pattern = rf"L 2 error(?: \(variable {fields[0]}\) )?: +(\S+)"
        return {"error": {"file": "stdout", "pattern": pattern}}
    return {}
