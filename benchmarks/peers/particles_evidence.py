"""The evidence of a normal likelihood under a uniform prior, by the tempering of `particles`."""

import json
import sys
import time

import numpy as np
import particles
from particles import distributions, smc_samplers

dimension, n_seed, noise = json.load(sys.stdin)


class Bridge(smc_samplers.TemperingBridge):
    n_run = 0

    def loglik(self, theta):
        self.n_run += len(theta)
        squares = (((theta["x"] - 1) / noise) ** 2).sum(axis=1)
        return -squares / 2 - dimension * np.log(noise * np.sqrt(2 * np.pi))


def run(seed):
    np.random.seed(seed)  # noqa: NPY002 - the library draws from the global state
    prior = distributions.StructDist(
        {"x": distributions.IID(distributions.Uniform(-5, 5), dimension)}
    )
    model = Bridge(base_dist=prior)
    sampler = particles.SMC(fk=smc_samplers.AdaptiveTempering(model=model), N=250)
    sampler.run()
    return sampler.logLt, model.n_run


run(0)
start = time.process_time()
log_evidences, runs = zip(*map(run, range(n_seed)), strict=True)
seconds = (time.process_time() - start) / n_seed
print(json.dumps({"log_evidences": log_evidences, "runs": np.mean(runs), "seconds": seconds}))
