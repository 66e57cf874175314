"""A network's active subspace is drawn as the kernel estimate's is."""

from fabneso_plus.reporting.emulation.kinds.active_subspace import build_figures

__all__ = ["build_figures"]
