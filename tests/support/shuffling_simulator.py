"""A simulator whose runs complete out of order."""

import numpy as np

from fabneso_plus.uq.core.simulator import FunctionSimulator


class ShufflingSimulator(FunctionSimulator):
    """Returns pending runs in small batches and in random order."""

    def __init__(self, space, function):
        super().__init__(space, function)
        self.generator, self.pending, self.ticket_count = np.random.default_rng(1), {}, 0

    def submit_runs(self, points, replicas=None, depth=0):
        tickets = self.ticket_count + np.arange(len(points))
        self.ticket_count += len(points)
        self.pending.update(zip(tickets, zip(points, replicas, strict=True), strict=True))
        return tickets

    def collect_runs(self):
        tickets = self.generator.permutation(list(self.pending))[: self.generator.integers(1, 12)]
        points, replicas = map(np.array, zip(*map(self.pending.pop, tickets), strict=True))
        return tickets, self.evaluate_points(points, replicas)
