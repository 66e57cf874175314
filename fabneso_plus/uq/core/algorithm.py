"""The interface of every iterative method, and the one loop that runs them."""

from collections.abc import Callable
from typing import Any, Protocol


class Algorithm[Problem, State, Result](Protocol):
    """An iterative method: a frozen dataclass whose fields are its seed and tuning parameters.

    `Problem` holds the simulator and the data. `State` is an immutable record of arrays, numbers
    and further dataclasses, from which the method continues exactly as if it had not stopped.
    """

    def create_state(self, problem: Problem) -> State:
        """Return the state before the first iteration. This may make runs."""

    def advance_state(self, problem: Problem, state: State) -> State:
        """Return the state after one more iteration, leaving `state` unchanged."""

    def is_finished(self, state: State) -> bool:
        """Return whether the method has converged or exhausted its budget."""

    def build_result(self, problem: Problem, state: State) -> Result:
        """Return the answer, with its diagnostics, from the final state."""


class Checkpointer(Protocol):
    """Persistent storage for the latest state of one algorithm."""

    def load_checkpoint(self) -> Any | None:
        """Return the latest saved state, or None if there is none."""

    def save_checkpoint(self, state: Any) -> None: ...


def run_algorithm[Problem, State, Result](
    algorithm: Algorithm[Problem, State, Result],
    problem: Problem,
    *,
    checkpointer: Checkpointer | None = None,
    on_step: Callable[[State], object] | None = None,
) -> Result:
    """Iterate `algorithm` until it is finished, and return its result.

    Args:
        checkpointer: Provides the state to resume from, and receives each new state.
        on_step: Called with each new state after it is saved, for example to log progress.
    """
    state = checkpointer.load_checkpoint() if checkpointer else None
    if state is None:
        state = algorithm.create_state(problem)
    while not algorithm.is_finished(state):
        state = algorithm.advance_state(problem, state)
        if checkpointer:
            checkpointer.save_checkpoint(state)
        if on_step:
            on_step(state)
    return algorithm.build_result(problem, state)
