"""Small Nektar++ sessions on skewed meshes, whose elements start from different corners."""

import itertools

import numpy as np

SESSION = """<NEKTAR>
<EXPANSIONS>{expansions}</EXPANSIONS>
<CONDITIONS>
  <SOLVERINFO>
    <I PROPERTY="EQTYPE" VALUE="UnsteadyDiffusion" />
    <I PROPERTY="Projection" VALUE="Continuous" />
    <I PROPERTY="DiffusionAdvancement" VALUE="Implicit" />
  </SOLVERINFO>
  <TIMEINTEGRATIONSCHEME><METHOD>DIRK</METHOD><ORDER>2</ORDER></TIMEINTEGRATIONSCHEME>
  <PARAMETERS>
    <P>TimeStep = 0.125</P> <P>NumSteps = 2</P> <P>epsilon = 0.01</P>
  </PARAMETERS>
  <VARIABLES><V ID="0">u</V><V ID="1">v</V></VARIABLES>
  <BOUNDARYREGIONS><B ID="0">C[9]</B></BOUNDARYREGIONS>
  <BOUNDARYCONDITIONS>
    <REGION REF="0"><D VAR="u" VALUE="0" /><N VAR="v" VALUE="0" /></REGION>
  </BOUNDARYCONDITIONS>
  <FUNCTION NAME="InitialConditions"><F VAR="u,v" FILE="start.rst" /></FUNCTION>
</CONDITIONS>
<FILTERS>
  <FILTER TYPE="HistoryPoints">
    <PARAM NAME="OutputFile">probes</PARAM>
    <PARAM NAME="OutputFrequency">2</PARAM>
    <PARAM NAME="Points">{points}</PARAM>
  </FILTER>
</FILTERS>
</NEKTAR>
"""
_HEXAHEDRON_FACES = [
    (0, 1, 2, 3),
    (0, 1, 5, 4),
    (1, 2, 6, 5),
    (3, 2, 6, 7),
    (0, 3, 7, 4),
    (4, 5, 6, 7),
]


def write_mesh_case(directory, axis_count, points):
    """Mesh the unit interval, square (triangles and quadrilaterals) or cube; wall at x = 0."""
    vertices = np.array(list(itertools.product([0, 0.5, 1], repeat=axis_count)))
    vertices[len(vertices) // 2] += [0.07, -0.05, 0.04][:axis_count]
    numbers = np.arange(len(vertices)).reshape([3] * axis_count)
    entities = {"EDGE": {}, "FACE": {}}

    def register_entity(kind, corners, components):
        return entities[kind].setdefault(frozenset(corners), (len(entities[kind]), components))[0]

    def register_edges(ring):
        return [
            register_entity("EDGE", pair, pair) for pair in itertools.pairwise([*ring, ring[0]])
        ]

    elements = []
    for rotation, cell in enumerate(itertools.product([0, 1], repeat=axis_count)):
        block = numbers[tuple(slice(item, item + 2) for item in cell)]
        ring = (
            block
            if axis_count == 1
            else np.roll(block[[0, 1, 1, 0], [0, 0, 1, 1]], rotation, axis=0)
        )
        if axis_count == 1:
            elements.append(("S", ring))
        elif axis_count == 3:
            faces = [ring.T.ravel()[list(face)] for face in _HEXAHEDRON_FACES]
            elements.append(
                ("H", [register_entity("FACE", face, register_edges(face)) for face in faces])
            )
        elif rotation % 2:
            elements += [("T", register_edges(ring[:3])), ("T", register_edges(ring[[2, 3, 0]]))]
        else:
            elements.append(("Q", register_edges(ring)))

    def format_entries(items):
        return "".join(
            f'<{t} ID="{i}">{" ".join(map(str, v))}</{t}>' for i, (t, v) in enumerate(items)
        )

    facets = (
        {frozenset([0]): (0, ())} if axis_count == 1 else entities[["EDGE", "FACE"][axis_count - 2]]
    )
    wall = [number for key, (number, _) in facets.items() if not vertices[list(key), 0].any()]
    letters = sorted({letter for letter, _ in elements})
    composites = [f"{s}{[i for i, (t, _) in enumerate(elements) if t == s]}" for s in letters]
    domain = f"C{list(range(len(letters)))}"
    blocks = {
        "VERTEX": format_entries(("V", np.pad(item, (0, 3 - axis_count))) for item in vertices),
        "EDGE": format_entries(("E", components) for _, components in entities["EDGE"].values()),
        "FACE": format_entries(("Q", components) for _, components in entities["FACE"].values()),
        "ELEMENT": format_entries(elements),
        "COMPOSITE": "".join(f'<C ID="{i}">{item}</C>' for i, item in enumerate(composites))
        + f'<C ID="9">{"VEF"[axis_count - 1]}{wall}</C>',
        "DOMAIN": f'<D ID="0">{domain}</D>',
    }
    text = "".join(f"<{tag}>{inside}</{tag}>\n" for tag, inside in blocks.items() if inside)
    geometry = (
        f'<GEOMETRY DIM="{axis_count}" SPACE="{axis_count}">{text.replace(", ", ",")}</GEOMETRY>'
    )
    expansions = "".join(
        f'<E COMPOSITE="C[{i}]" NUMMODES="5" TYPE="MODIFIED" FIELDS="u,v" />'
        for i in range(len(letters))
    )
    point_text = " ".join(map(str, np.pad(points, ((0, 0), (0, 3 - axis_count))).ravel()))
    directory.mkdir()
    (directory / "mesh.xml").write_text(f"<NEKTAR>{geometry}</NEKTAR>")
    (directory / "conditions.xml").write_text(
        SESSION.format(expansions=expansions, points=point_text)
    )
    (directory / "config.yml").write_text(
        "solver: {executable: ADRSolver}\n"
        f"state_space:\n  initial: {{mean: x}}\n"
        f"  observe: {{field: v, points: {points.tolist()}}}\n"
        "  twin: {steps: 1}\nobservations: {y: {noise_std: 1}}\n"
    )
