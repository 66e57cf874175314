"""From a config's state space to a filter's run."""
