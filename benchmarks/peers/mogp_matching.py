"""Time mogp-emulator's implausibility of random points, and note its peak memory."""

import json
import sys
import time
import tracemalloc

import mogp_emulator as mogp
import numpy as np

request = json.load(sys.stdin)
points, values = np.array(request["points"]), np.array(request["values"])
emulator = mogp.fit_GP_MAP(mogp.GaussianProcess(points, values, nugget=1e-8), n_tries=1)
queries = np.random.default_rng(0).random((request["n_query"], points.shape[1]))
tracemalloc.start()
start = time.process_time()
# In one piece it needs a (runs, points, inputs) array of several gigabytes.
for block in np.array_split(queries, request["n_block"]):
    matching = mogp.HistoryMatching(gp=emulator, obs=request["observation"], coords=block)
    matching.get_implausibility()
seconds = time.process_time() - start
print(json.dumps({"seconds": seconds, "bytes": tracemalloc.get_traced_memory()[1]}))
