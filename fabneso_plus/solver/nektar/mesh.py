"""The nodes of a Nektar++ mesh, with its periods and walls, read from a session's text."""

import base64
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np
from numpy.typing import NDArray

from fabneso_plus.errors import InputError
from fabneso_plus.io.expressions import evaluate_expression, parse_number
from fabneso_plus.solver.nektar.elements import AXIS_COUNTS, CORNER_FACETS, ReferenceElement
from fabneso_plus.solver.nektar.session import find_block

_SHAPES = {"S": "Segment", "T": "Triangle", "Q": "Quadrilateral", "H": "Hexahedron"}
_CONVERSION_HINT = "Write it as plain XML with: NekMesh mesh.xml plain.xml:xml:uncompress"


@dataclass(frozen=True)
class ElementBlock:
    """The elements of one shape, by ascending id.

    Attributes:
        facets: The ids of the vertices, edges or faces that bound each: (elements, facets).
        corners: Shape (elements, corners, axes).
    """

    reference: ReferenceElement
    ids: NDArray
    facets: NDArray
    corners: NDArray

    @property
    def node_count(self) -> int:
        return len(self.ids) * len(self.reference.nodes)

    @property
    def nodes(self) -> NDArray:
        weights = self.reference.compute_corner_weights(self.reference.nodes)
        return (weights @ self.corners).reshape(self.node_count, -1)

    def find_facet_nodes(self, facet_ids: Sequence[int]) -> NDArray:
        """Return a mask of the nodes that lie on any of `facet_ids`, shape (nodes,)."""
        weights = self.reference.compute_corner_weights(self.reference.nodes)
        corners, facets = CORNER_FACETS[self.reference.shape], range(self.facets.shape[1])
        incidence = [[i in corner for i in facets] for corner in corners]
        is_on_facet = weights @ np.array(incidence) > 1 - 1e-9
        return (np.isin(self.facets, facet_ids) @ is_on_facet.T).ravel()


@dataclass(frozen=True)
class Mesh:
    """A mesh whose fields have one value per node, ordered by block, element and node.

    Attributes:
        regions: The facet ids of each boundary region.
        conditions: The Dirichlet ("D") and periodic ("P") ones, as (region, tag, variable, value).
    """

    blocks: tuple[ElementBlock, ...]
    regions: Mapping[int, list[int]]
    conditions: Sequence[tuple[int, str, str, str]]

    @classmethod
    def parse(cls, files: Sequence[bytes], parameters: Mapping[str, float]) -> Mesh:
        geometry = _parse_geometry(files)
        blocks = _build_blocks(geometry, _parse_mode_count(files, parameters))
        composites = {int(node.attrib["ID"]): node.text for node in geometry.findall("COMPOSITE/C")}
        regions, conditions = {}, []
        text = extract_block_text(files, "BOUNDARYREGIONS")
        for tag, body in re.findall(r"(<B\b[^>]*>)([^<]*)", text):
            facets = [facet for i in parse_id_list(body) for facet in parse_id_list(composites[i])]
            regions[int(read_attribute(tag, "ID"))] = facets
        text = extract_block_text(files, "BOUNDARYCONDITIONS")
        for region, body in re.findall(r"(?s)(<REGION\b[^>]*>)(.*?)</REGION", text):
            for tag in re.findall(r'<[DP]\b(?:[^>"]|"[^"]*")*>', body):
                variable, value = read_attribute(tag, "VAR"), read_attribute(tag, "VALUE")
                conditions.append((int(read_attribute(region, "REF")), tag[1], variable, value))
        return cls(blocks, regions, conditions)

    @cached_property
    def nodes(self) -> NDArray:
        return np.vstack([block.nodes for block in self.blocks])

    @cached_property
    def period(self) -> NDArray:
        """The period of each axis, or 0 where it is not periodic, shape (axes,)."""
        period = np.zeros(self.nodes.shape[1])
        for pair in {(r, parse_id_list(v)[0]) for r, tag, _, v in self.conditions if tag == "P"}:
            source, target = (self._select_nodes(self.regions[i]).mean(axis=0) for i in pair)
            shift = np.abs(source - target)
            if np.sum(shift > 1e-6 * shift.max()) != 1:
                raise InputError(f"The periodic regions {pair} do not face each other on an axis.")
            period[shift.argmax()] = shift.max()
        return period

    def compute_wall_distances(self, variable: str) -> NDArray | None:
        """Return the distances to the variable's Dirichlet boundaries, shape (nodes,), or None."""
        from scipy.spatial import KDTree

        walls = [r for r, kind, name, _ in self.conditions if kind == "D" and name == variable]
        nodes = self._select_nodes([facet for region in walls for facet in self.regions[region]])
        return KDTree(nodes).query(self.nodes)[0] if len(nodes) else None

    def compute_interpolation_weights(self, point: NDArray) -> tuple[NDArray, NDArray] | None:
        """Return node indices and weights for a `point` of shape (axes,), or None if outside."""
        start = 0
        for block in self.blocks:
            reference, margin = block.reference, 1e-8 * np.ptp(block.corners, axis=1)
            lower, upper = block.corners.min(axis=1) - margin, block.corners.max(axis=1) + margin
            for index in np.flatnonzero(np.all((lower <= point) & (point <= upper), axis=1)):
                if (position := reference.locate_point(block.corners[index], point)) is not None:
                    weights = reference.evaluate_modes(position[None])[0] @ reference.nodal_to_modal
                    return start + index * len(weights) + np.arange(len(weights)), weights
            start += block.node_count
        return None

    def _select_nodes(self, facets: Sequence[int]) -> NDArray:
        return self.nodes[np.concatenate([block.find_facet_nodes(facets) for block in self.blocks])]


def extract_block_text(files: Sequence[bytes], tag: str) -> str:
    """Return a block, without comments, from the last file that has it, as Nektar++ does."""
    for content in reversed(files):
        if span := find_block(content, tag.encode()):
            return re.sub(r"(?s)<!--.*?-->", "", content[slice(*span)].decode(errors="replace"))
    return ""


def read_attribute(tag: str, name: str) -> str:
    match = re.search(rf"""\b{name}\s*=\s*["']([^"']*)""", tag)
    return match[1].strip() if match else ""


def parse_id_list(text: str | None) -> list[int]:
    """Expand a list such as ``E[0,4-6]``."""
    ranges = re.findall(r"(\d+)(?:\s*-\s*(\d+))?", text or "")
    return [i for first, last in ranges for i in range(int(first), int(last or first) + 1)]


def decompress_base64(text: str | None) -> bytes:
    return zlib.decompress(base64.b64decode(text or ""))


def _parse_geometry(files: Sequence[bytes]) -> Element:
    try:
        geometry = fromstring(extract_block_text(files, "GEOMETRY"))
    except ParseError as error:
        raise InputError(f"The mesh has no GEOMETRY in XML ({error}). {_CONVERSION_HINT}") from None
    if geometry.find("VERTEX") is None:
        raise InputError(f"The mesh is stored in another file. {_CONVERSION_HINT}")
    if geometry.find("CURVED/*") is not None:
        raise InputError("The mesh has curved elements, and filters need straight-sided ones.")
    return geometry


def _parse_mode_count(files: Sequence[bytes], parameters: Mapping[str, float]) -> int:
    tags = re.findall(r"<E\b[^>]*>", extract_block_text(files, "EXPANSIONS"))
    kinds = {(read_attribute(tag, "TYPE").upper(), read_attribute(tag, "NUMMODES")) for tag in tags}
    if len(kinds) != 1 or not min(kinds)[0].startswith("MODIFIED"):
        raise InputError(
            'Filters need EXPANSIONS of TYPE="MODIFIED", with one NUMMODES for all elements and '
            f"fields. The session has: {', '.join(map(' '.join, sorted(kinds))) or 'none'}."
        )
    return round(evaluate_expression(min(kinds)[1], parameters))


def _parse_vertices(geometry: Element) -> dict[int, NDArray]:
    (block,) = geometry.findall("VERTEX")
    if block.get("COMPRESSED"):
        records = np.frombuffer(decompress_base64(block.text), [("id", "<i8"), ("xyz", "<f8", 3)])
        ids, positions = records["id"].tolist(), records["xyz"]
    else:
        ids = [int(vertex.attrib["ID"]) for vertex in block]
        positions = np.array([(vertex.text or "").split() for vertex in block], dtype=float)
    scale = [parse_number(block.get(f"{axis}SCALE", "1")) for axis in "XYZ"]
    offset = [parse_number(block.get(f"{axis}MOVE", "0")) for axis in "XYZ"]
    positions = (positions * scale + offset)[:, : int(geometry.get("SPACE", 3))]
    return dict(zip(ids, positions, strict=True))


def _parse_connectivity(nodes: Sequence[Element], row_length: int) -> dict[int, list[int]]:
    """Return the ids of the `row_length` constituents of each edge, face or element, by its id."""
    connectivity: dict[int, list[int]] = {}
    for node in nodes:
        if node.get("COMPRESSED"):
            rows = np.frombuffer(decompress_base64(node.text), "<i8").reshape(-1, row_length + 1)
            connectivity |= {row[0]: row[1:] for row in rows.tolist()}
        elif "ID" in node.attrib:
            connectivity[int(node.attrib["ID"])] = list(map(int, (node.text or "").split()))
    return dict(sorted(connectivity.items()))


def _build_blocks(geometry: Element, mode_count: int) -> tuple[ElementBlock, ...]:
    letters = sorted({node.tag for node in geometry.findall("ELEMENT/*")})
    if not letters or not set(letters) <= _SHAPES.keys():
        raise InputError(
            "Filters take meshes of segments, triangles, quadrilaterals or hexahedra. "
            f"This one has elements of the kinds: {', '.join(letters) or 'none'}."
        )
    vertices = _parse_vertices(geometry)
    edges = _parse_connectivity([*geometry.findall("EDGE"), *geometry.findall("EDGE/E")], 2)
    faces = _parse_connectivity(geometry.findall("FACE/Q"), 4)

    def get_facet_vertices(facet: int, axis_count: int) -> set[int]:
        if axis_count == 3:
            return {vertex for edge in faces[facet] for vertex in edges[edge]}
        return set(edges[facet]) if axis_count == 2 else {facet}

    blocks = []
    for letter in letters:
        shape, corners = _SHAPES[letter], []
        facet_count = max(map(max, CORNER_FACETS[shape])) + 1
        facets = _parse_connectivity(geometry.findall(f"ELEMENT/{letter}"), facet_count)
        for facet_ids in facets.values():
            vertex_sets = [get_facet_vertices(facet, AXIS_COUNTS[shape]) for facet in facet_ids]
            incident = ([vertex_sets[i] for i in corner] for corner in CORNER_FACETS[shape])
            corners.append([vertices[min(set.intersection(*sets))] for sets in incident])
        arrays = map(np.array, (list(facets), list(facets.values()), corners))
        blocks.append(ElementBlock(ReferenceElement(shape, mode_count), *arrays))
    return tuple(blocks)
