"""An EasyVVUQ campaign, refined in steps, whose runs fabneso makes. It runs in EasyVVUQ's Python.

Usage: python easyvvuq_campaign.py FABNESO MACHINE
"""

import json
import subprocess
import sys

import chaospy
import easyvvuq as uq
from easyvvuq.actions import Actions, CreateRunDirectory, Decode, Encode

encoder = uq.encoders.GenericEncoder("template.xml", "$", "conditions.xml")
decoder = uq.decoders.SimpleCSV("growth_rates.csv", ["E", "W"])
parameters = {name: {"type": "float", "default": 1.0} for name in ("HW_alpha", "Te_eV")}
prepare = Actions(CreateRunDirectory("."), Encode(encoder))
campaign = uq.Campaign("easy", parameters, prepare, work_dir=".")
vary = {"HW_alpha": chaospy.Uniform(0, 2), "Te_eV": chaospy.Uniform(5, 20)}
campaign.set_sampler(uq.sampling.PCESampler(vary, polynomial_order=3))

new_runs = []
for sample_count in (6, 10):
    campaign.execute(nsamples=sample_count, sequential=True).collate()
    task = f"ensemble:case,design={campaign.campaign_dir},name=easy,wait=true"
    subprocess.run([*sys.argv[1:], task], check=True)
    with open("results/easy/ensemble/summary.json") as file:  # noqa: PTH123
        new_runs.append(json.load(file)["new_runs"])

campaign.apply_for_each_sample(Actions(Decode(decoder)), sequential=True).start().collate()
results = campaign.analyse(qoi_cols=["E", "W"])
outputs = {
    name: {
        "mean": results.describe(name, "mean").tolist(),
        "std": results.describe(name, "std").tolist(),
        "sobol_first": {
            parameter: results.sobols_first(name, parameter).tolist() for parameter in vary
        },
        "sobol_total": {
            parameter: results.sobols_total(name, parameter).tolist() for parameter in vary
        },
    }
    for name in ("E", "W")
}
print(json.dumps({"new_runs": new_runs, "outputs": outputs}))
