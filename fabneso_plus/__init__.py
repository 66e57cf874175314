"""Uncertainty quantification of expensive simulations.

Each task is a function here, as in ``pce_analysis("anisotropic_heat", n=40, theta="0:1.5")``.
"""

import importlib

__version__ = "0.3.0"


def __getattr__(name: str) -> object:
    # Tasks are imported lazily, since together they need many heavy libraries.
    if name == "open_campaign":
        return importlib.import_module(f"{__name__}.reporting.campaign_view").open_campaign
    if name in __dir__():
        return getattr(importlib.import_module(f"{__name__}.tasks.{name}"), name)
    raise AttributeError(f"fabneso_plus has no task or attribute '{name}'")


def __dir__() -> list[str]:
    return [*importlib.import_module(f"{__name__}.tasks").list_task_names(), "open_campaign"]
