"""What the tests and the benchmarks share: a loopback cluster, workspaces and test problems."""
