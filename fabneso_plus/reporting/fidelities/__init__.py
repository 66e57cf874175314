"""Reports of the tasks that compare or combine fidelities."""
