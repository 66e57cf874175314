"""Stubs of NESO's solvers, and configs in FabNESO's layout."""

# Overrides the settings of the archer2 profile that the test cluster does not support.
TEST_CLUSTER_OVERRIDES = {
    "project": "test",
    "python_modules": [],
    "sbatch_options": [],
    "memory_per_core": "",
    "interface": "",
    "exclusive": False,
    "corespernode": 16,
}
# E = alpha (1 + step) + Te / 10 and W = alpha Te, at three steps. Only the first rank writes.
H3LAPD = """\
#!/bin/bash
[[ ${SLURM_PROCID:-${PMI_RANK:-0}} == 0 ]] || exit 0
[[ -f $2 && $(<"$1") =~ HW_alpha\\ *=\\ ([^ ]+).*Te_eV\\ *=\\ ([^ ]+) ]] || exit 9
awk -v a="${BASH_REMATCH[1]}" -v t="${BASH_REMATCH[2]}" 'BEGIN {
  print "step,E,W,dEdt_exp,dWdt_exp"
  for (s = 0; s < 3; s++) printf "%d,%.17g,%.17g,0,0\\n", s, a * (1 + s) + t / 10, a * t
}' >growth_rates.csv
"""
# The same model as H3LAPD. Like current NESO, it reads Te_eV only from PARTICLES, defaults it
# to 10, takes HW_alpha only from CONDITIONS, and writes HDF5.
DRIFT_REDUCED = """\
#!PYTHON
import os, sys
from xml.etree import ElementTree
if os.environ.get("SLURM_PROCID", os.environ.get("PMI_RANK", "0")) != "0":
    sys.exit()
import h5py
blocks = {block.tag: block for path in sys.argv[1:] for block in ElementTree.parse(path).getroot()}
if blocks["CONDITIONS"].find("SOLVERINFO/I[@PROPERTY='EQTYPE']").get("VALUE") != "2DHW":
    sys.exit("EquationSystem is not defined")
def read_block(tag):
    entries = blocks[tag].findall("PARAMETERS/P")
    return dict(entry.text.replace(" ", "").upper().split("=") for entry in entries)
alpha = float(read_block("CONDITIONS")["HW_ALPHA"])
temperature = float(read_block("PARTICLES").get("TE_EV", 10))
with h5py.File("growth_rates.h5", "w") as file:
    for step in range(3):
        file[f"step_data/{step}/E"] = [alpha * (1 + step) + temperature / 10]
        file[f"step_data/{step}/W"] = [alpha * temperature]
"""
# The slope is v sin(2 pi x) + (rho / 100) cos(2 pi x) + n / 100, which grows with the step.
ELECTROSTATIC = """\
#!PYTHON
import os, re, sys
if os.environ.get("SLURM_PROCID", os.environ.get("PMI_RANK", "0")) != "0":
    sys.exit()
import h5py, numpy as np
p = {k: float(v) for k, v in re.findall(r"<P> *(\\w+) *= *(\\S+)", open(sys.argv[1]).read())}
n, every = int(p["line_field_deriv_evaluations_numx"]), int(p["line_field_deriv_evaluations_step"])
order = np.arange(n)[::-1]
x = (order + 0.5) / n
slope = p["particle_initial_velocity"] * np.sin(2 * np.pi * x) + p["particle_number_density"] / 100
slope += p["particle_charge_density"] / 100 * np.cos(2 * np.pi * x)
steps = range(0, int(p["particle_num_time_steps"]), every)
with h5py.File("Electrostatic2D3V_line_field_deriv_evaluations.h5part", "w") as file:
    for step in (steps[0], steps[5], steps[-1]):
        values = {"x": x, "INDEX_0": order, "FIELD_EVALUATION_0": slope * step / steps[-1]}
        for name, array in values.items():
            file[f"Step#{step}/{name}"] = array
"""
EXTRACTOR = """\
import csv, json, sys
rows = list(csv.DictReader(open(sys.argv[1] + "/growth_rates.csv")))
json.dump({key: [float(row[key]) for row in rows] for key in "EW"}, open(sys.argv[2], "w"))
"""
MESH = "<NEKTAR><GEOMETRY/></NEKTAR>\n"


def build_session(**values):
    entries = "".join(f"<P> {name} = {value} </P>\n" for name, value in values.items())
    return f"<NEKTAR><CONDITIONS><PARAMETERS>\n{entries}</PARAMETERS></CONDITIONS></NEKTAR>\n"


def build_legacy_config(directory):
    """Return the files of a FabNESO config, which has no config.yml, by their paths."""
    files = {
        "conditions.xml": build_session(HW_alpha=0.1, Te_eV=10),
        "mesh.xml": MESH,
        "extract_outputs.py": EXTRACTOR,
    }
    return {f"{directory}/{name}": text for name, text in files.items()}


def install_solvers(directory, python):
    directory.mkdir(exist_ok=True)
    scripts = {"H3LAPD": H3LAPD, "DriftReduced": DRIFT_REDUCED, "Electrostatic2D3V": ELECTROSTATIC}
    for name, script in scripts.items():
        (directory / name).write_text(script.replace("PYTHON", str(python)))
        (directory / name).chmod(0o755)
    return str(directory)
