import shutil

import fabneso_plus
from fabneso_plus.io.files import write_json
from fabneso_plus.reporting.result import Result

CASE = {
    "case/model.py": (
        "def simulate(a):\n    return {'E': [[a, 2 * a], [3 * a, a]], 't': [0, 1], 'peak': a}"
    ),
    "case/config.yml": """\
solver: {python: "model.py:simulate"}
parameters: {a: "1:2"}
outputs:
  E: {coordinate: t, label: Energy, unit: J, probe_names: [core, edge]}
  peak: {label: "Cost <b>", unit: $}
""",
}


def test_figures_are_redrawn_without_solver(workspace):
    workspace.write_files(CASE)
    result = fabneso_plus.ensemble("case", n=4, name="study")
    assert result.figures["E"].axes[0].get_ylabel() == "Energy (J)"
    summary = (result.folder / "summary.json").read_bytes()
    shutil.rmtree("case")
    result.report.unlink()
    assert "Drew 2 figure" in workspace.run_fabsim("localhost", "report:study,format=svg")
    curves = (result.folder / "E.svg").read_text()
    assert all(f">{text}</text>" in curves for text in ("Energy (J)", "t", "core", "edge"))
    assert ">Cost &lt;b&gt; ($)</text>" in (result.folder / "peak.svg").read_text()
    assert ",t,Energy (J)," in (result.folder / "E.data.csv").read_text()
    assert "uses 4 runs of model.py:simulate" in result.report.read_text()
    assert (result.folder / "summary.json").read_bytes() == summary

    (result.folder / "peak.figure.npz").unlink()
    message = fabneso_plus.report(results_dir=result.campaign, format="pdf")
    assert (result.folder / "E.pdf").read_bytes().startswith(b"%PDF")
    assert message.exit_status == 1
    assert "ensemble are from release 0.2.0" in message.text
    assert "Did you mean 'study'" in workspace.run_fabsim("localhost", "report:stdy", status=2)


def test_piped_table_keeps_numbers_unbroken(tmp_path, capsys):
    row = ["a_long_name_of_an_output", *(-1.234e-100 * n for n in range(1, 13))]
    table = {"title": "T", "header": list("abcdefghijklm"), "rows": [row], "bars": []}
    outcome = {"answer": "", "verdict": "", "sound": True, "notes": [], "usage": {}}
    write_json(tmp_path / "task/outcome.json", outcome | {"tables": [table | {"on_terminal": 1}]})
    counts = dict.fromkeys(["runs", "new_runs", "failed", "rounds"], 0)
    write_json(tmp_path / "task/summary.json", counts)
    Result(tmp_path, "task").show()
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[0], *(f"{number:.4g}" for number in row[1:])] in lines
