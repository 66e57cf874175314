"""The bootstrap filter of `particles` on a linear model, keeping the moments of every step."""

import json
import sys
import time

import numpy as np
import particles
from particles import collectors, kalman, state_space_models

request = json.load(sys.stdin)
transition, identity = np.array(request["transition"]), np.eye(3)
# Its first observation is of its initial state, which is ours after one step.
model = kalman.MVLinearGauss(
    F=transition,
    G=identity,
    covX=identity / 4,
    covY=identity,
    cov0=transition @ transition.T + identity / 4,
)


def run(n_particle):
    bootstrap = state_space_models.Bootstrap(ssm=model, data=list(np.array(request["rows"])))
    sampler = particles.SMC(
        fk=bootstrap, N=n_particle, resampling="systematic", collect=[collectors.Moments()]
    )
    start = time.process_time()
    sampler.run()
    return time.process_time() - start, sampler.logLt


run(100)  # compiles its resampler
print(json.dumps(min(run(request["particles"]) for _ in range(request["repeats"]))))
