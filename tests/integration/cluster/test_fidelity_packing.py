"""Runs of different sizes share one job."""

import csv
from collections import Counter

import fabneso_plus

SCRIPT = """#!/bin/bash
[[ ${SLURM_PROCID:-0} == 0 ]] || exit 0
awk "BEGIN { print $1 * $1 + $1 / $2 }" >y.txt
echo "$SLURM_STEP_NUM_TASKS" >ranks.txt
echo "$SLURM_JOB_ID" >job.txt
"""
CONFIG = """
solver: {executable: solve.sh, arguments: ["{{ a }}", "{{ cells }}"]}
parameters: {a: "0:1"}
outputs: {y: {file: y.txt}, ranks: {file: ranks.txt}, job: {file: job.txt}}
fidelities:
  coarse: {parameters: {cells: 2}, cost: 0.2}
  fine: {parameters: {cells: 100}, resources: {processes: 2}}
"""


def test_each_fidelity_gets_its_own_ranks_in_one_job(workspace, cluster):
    workspace.write_files({"case/solve.sh": SCRIPT, "case/config.yml": CONFIG})
    options = {"name": "study", "max_cost": 12, "outputs": "y", "slots": 4, "wait": True}
    summary = fabneso_plus.monte_carlo("case", machine="testcluster", **options).summary
    with (workspace.directory / "results/study/runs.csv").open() as file:
        rows = list(csv.DictReader(file))
    counts = Counter((row["fidelity"], float(row["ranks"])) for row in rows)
    assert counts.keys() == {("coarse", 1), ("fine", 2)}
    assert counts["coarse", 1] == summary["fidelities"]["coarse"]["runs"]
    assert len({row["job"] for row in rows}) == 1
