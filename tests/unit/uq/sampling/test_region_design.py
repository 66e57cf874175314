import numpy as np
import pytest
from scipy.spatial import KDTree

import fabneso_plus
from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.sampling.region_design import Region, sample_region_design

SQUARE = ParameterSpace.parse(a="0:1", b="0:1")
BANDS = Region("abs(a-b) < width or b < width", SQUARE, {"width": 0.15})


def test_and_binds_tighter_than_or():
    region = Region("a<0.2 and b<0.2 or 0.7<=a<=0.9; b>0.5", SQUARE, {})
    points = np.array([[0.1, 0.1], [0.1, 0.9], [0.8, 0.9], [0.8, 0.1]])
    assert region.contains(points).tolist() == [True, False, True, False]


def test_region_design_is_space_filling():
    points = sample_region_design(BANDS, 90, 2 / 3, create_generator(0))
    inside = points[BANDS.contains(points)]
    assert (len(points), len(inside)) == (90, 60)
    probes = SQUARE.draw_samples(20_000, create_generator(1))
    spacing = np.sqrt(BANDS.contains(probes).mean() / 60)
    probes = probes[BANDS.contains(probes)]

    def is_space_filling(design):
        tree = KDTree(design)
        return (
            tree.query(design, k=2)[0][:, 1].min() > 0.6 * spacing > tree.query(probes)[0].max() / 2
        )

    assert is_space_filling(inside)
    assert not is_space_filling(probes[:60])


@pytest.mark.parametrize("dimension", [1, 8])
def test_small_region_is_filled_in_any_dimension(dimension):
    space = ParameterSpace.parse(**{f"x{i}": "normal:0:1" for i in range(dimension)})
    points = sample_region_design(Region("x0 > 2.5", space, {}), 20, 0.5, create_generator(0))
    assert (points[:, 0] > 2.5).sum() == 10
    assert len(np.unique(points, axis=0)) == 20


def test_integers_are_rounded_before_region_test():
    space = ParameterSpace.parse(i="integer:0:9", j="integer:0:9")
    points = sample_region_design(Region("i+j < 4", space, {}), 10, 1.0, create_generator(0))
    assert {*map(tuple, points)} == {(i, j) for i in range(4) for j in range(4 - i)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a+b", "not an inequality"),
        ("(a<1 or b<1) and a>0", "no brackets"),
        ("c<1", "'c' is unknown"),
        ("a.real<1", "arithmetic"),
        ("a>2", "is empty"),
    ],
)
def test_invalid_region_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        sample_region_design(Region(text, SQUARE, {}), 10, 0.5, create_generator(0))


def test_ensemble_region_may_use_fixed_parameter(workspace):
    fabneso_plus.ensemble("ishigami", name="e", n=12, region="x1+x2 > a/2", region_share=0.75)
    assert sum(float(run["x1"]) + float(run["x2"]) > 3.5 for run in workspace.read_runs("e")) == 9
    with pytest.raises(InputError, match="fixes its own points"):
        fabneso_plus.ensemble("ishigami", design="grid", region="x1>0")


def test_ensemble_stays_within_samples(workspace):
    rows = "\n".join(f"{i / 10},{i / 10},{i / 20}" for i in range(20))
    workspace.write_files({"left.csv": f"x1,x2,x3\n{rows}"})
    fabneso_plus.ensemble("ishigami", name="e", n=5, within="left.csv")
    assert [run["x1"] == run["x2"] for run in workspace.read_runs("e")] == [True] * 5
    with pytest.raises(InputError, match="independent"):
        fabneso_plus.pce_analysis("ishigami", within="left.csv", method="projection")
