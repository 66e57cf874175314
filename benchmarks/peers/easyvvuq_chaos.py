"""Time EasyVVUQ's analysis of a tensor grid. The runs are not timed."""

import json
import sys
import time

import chaospy
import numpy as np
import pandas as pd
from easyvvuq.analysis import PCEAnalysis
from easyvvuq.sampling import PCESampler

request = json.load(sys.stdin)
rates = np.array(request["rates"])
names = [f"x{i}" for i in range(len(rates))]
sampler = PCESampler(
    {name: chaospy.Uniform(0, 1) for name in names}, polynomial_order=request["order"]
)
points = np.array([[run[name] for name in names] for run in sampler])
values = np.cos(points @ rates)
columns = pd.MultiIndex.from_product([["y"], range(values.shape[1])])
frame = pd.DataFrame(values, columns=columns)
frame["run_id", 0] = np.arange(len(frame)) + 1
start = time.process_time()
results = PCEAnalysis(sampler, ["y"], CorrelationMatrices=False, OutputDistributions=False).analyse(
    frame
)
first = [results.sobols_first("y", name).tolist() for name in names]
print(json.dumps({"seconds": time.process_time() - start, "first": first}))
