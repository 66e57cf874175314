"""Outputs of over 50,000 values, which are analysed in blocks and reported in HDF5."""

import json

import h5py
import numpy as np
import pytest
import xarray

import fabneso_plus
from fabneso_plus.campaign.records import load_record
from fabneso_plus.reporting import outcome
from fabneso_plus.uq.core.lazy_rows import LazyRows
from fabneso_plus.uq.core.reduced_basis import BlockwiseReduction

SIZE = 50_002
X = np.linspace(0, 1, SIZE // 2)
MODEL = f"""
    import numpy as np
    def simulate(a, b):
        x = np.linspace(0, 1, {len(X)})
        return {{"u": np.column_stack([1e19 * a * (1 + x), 10 * b * (2 - x)]), "x": x}}
"""
CONFIG = "solver: {python: 'model.py:simulate'}\noutputs: {u: {coordinate: x}}"
SHAPES = np.column_stack([1e19 * (1 + X), 10 * (2 - X)])


@pytest.fixture
def ensemble(workspace, monkeypatch):
    monkeypatch.setattr(outcome, "save_figures", lambda *_: [])
    # Loading all runs at once is the regression that these tests guard against.
    monkeypatch.setattr(LazyRows, "__array__", lambda *_, **__: pytest.fail("loaded whole"))
    workspace.write_files({"case/model.py": MODEL, "case/config.yml": CONFIG})
    return fabneso_plus.ensemble("case", a="1:2", b="1:2", n=12, name="a")


def test_analyses_match_exact_moments_at_both_scales(ensemble, workspace):
    expansion, emulation = fabneso_plus.pce_analysis(name="a"), fabneso_plus.emulate(name="a")
    for result in (expansion, emulation):
        assert result.sound
        np.testing.assert_allclose(result["outputs"]["u"]["mean"], 1.5 * SHAPES, rtol=1e-3)
        np.testing.assert_allclose(result["outputs"]["u"]["std"], SHAPES / 12**0.5, rtol=1e-2)
        assert (result.folder / "summary.json").stat().st_size < 10_000
    np.testing.assert_allclose(expansion["outputs"]["u"]["q95"], 1.95 * SHAPES, rtol=1e-3)
    assert np.allclose(expansion["outputs"]["u"]["sobol_first"]["b"], [0, 1], atol=1e-6)
    stored = load_record(expansion.folder / "expansions.h5")["u"]
    np.testing.assert_allclose(stored(np.array([[1.25, 1.25]]))[0], 1.25 * SHAPES.ravel(), 1e-4)
    workspace.write_files({"points.csv": "a,b\n1.25,1.75\n"})
    prediction = fabneso_plus.predict(name="a", points="points.csv")
    with h5py.File(prediction.folder / "predictions.h5") as file:
        np.testing.assert_allclose(file["u_mean"][0], [1.25, 1.75] * SHAPES, rtol=1e-3)


def test_results_file_is_appended_to_and_rebuilt_when_damaged(ensemble):
    path = ensemble.campaign / "results.h5"
    reference = json.loads((ensemble.folder / "summary.json").read_text())["outputs"]["u"]["mean"]
    assert reference == {"file": "summary.h5", "dataset": "/outputs/u/mean", "shape": [len(X), 2]}
    inode = path.stat().st_ino
    for count, value in ((13, 1.125), (14, 1.25)):
        fabneso_plus.run(name="a", a=value, b=value)
        assert count == 14 or path.stat().st_ino == inode
        with xarray.open_datatree(path) as tree:
            points = np.column_stack([tree["parameters/a"], tree["parameters/b"]])
            assert points.shape == (count, 2)
            np.testing.assert_allclose(tree["outputs/u"], points[:, None] * SHAPES, rtol=1e-14)
        path.write_bytes(b"damaged")


def test_omitted_components_are_counted_as_residual_variance():
    generator = np.random.default_rng(0)
    values = generator.normal(size=(40, 1)) * np.ones(3000) + 0.1 * generator.normal(
        size=(40, 3000)
    )
    rows = LazyRows(list(values), (3000,))
    basis = BlockwiseReduction(max_components=1).reduce_values(rows, [np.arange(3000)], [0.0])
    assert basis.residual_variance.mean() == pytest.approx(0.01, rel=0.02)
    assert np.std(basis.mean + basis.scores @ basis.loadings - values) < 0.1
