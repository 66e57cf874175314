"""The methods paragraph of a task's report: what was done, with references and versions."""

import platform
import sys
from collections.abc import Mapping
from typing import Any

from fabneso_plus import __version__

_GP = "Gaussian process emulator (Rasmussen and Williams 2006)"
# By task, or by a task and the value of its option `method`, `filter` or `target`.
_METHODS = {
    "run": "The solver was run once",
    "ensemble": "The solver was run at each point of a design",
    "import_runs": "Existing runs were imported from a table",
    "observe": "Synthetic observations were made by adding Gaussian noise to the model's output",
    "pce_analysis": (
        "Moments and Sobol indices were computed from the coefficients of a polynomial chaos "
        "expansion (Xiu and Karniadakis 2002; Sudret 2008)"
    ),
    "emulate": "The outputs were approximated by an emulator, validated on held-out runs",
    "emulate gp": f"The outputs were approximated by a {_GP}, validated on held-out runs",
    "predict": "The outputs were predicted by the campaign's emulator",
    "sequential_design": "Runs were chosen in batches where they most improve an emulator",
    "sensitivity": "Sobol indices (Saltelli et al. 2010) were estimated from an emulator",
    "sensitivity shapley": "Shapley effects (Owen 2014) were estimated from an emulator",
    "sensitivity morris": "The parameters were screened by elementary effects (Morris 1991)",
    "sensitivity derivative": "Derivative-based measures were estimated from an emulator",
    "history_match": (
        "Implausible parameter values were ruled out by history matching (Craig et al. 1997), "
        "in waves of runs and emulation"
    ),
    "gp_calibrate": f"The posterior was sampled through a sequentially refined {_GP}",
    "laplace_calibrate": (
        "The posterior was approximated about its mode by Laplace's method, and tested by "
        "importance sampling"
    ),
    "vbmc_calibrate": (
        "The posterior was approximated by variational Bayesian Monte Carlo (Acerbi 2018)"
    ),
    "tmcmc_calibrate": (
        "The posterior was sampled by transitional Markov chain Monte Carlo (Ching and Chen 2007)"
    ),
    "abc_calibrate": (
        "The posterior was sampled by approximate Bayesian computation with subset simulation "
        "(Chiachio et al. 2014)"
    ),
    "smoother_calibrate": "The posterior was approximated by an iterative ensemble smoother",
    "monte_carlo": (
        "The outputs' means were estimated by sampling: randomised quasi-Monte Carlo or, with "
        "several fidelities, the multilevel best linear unbiased estimator"
    ),
    "convergence": "The discretisation error was estimated by extrapolation (Roache 1994)",
    "failure_probability": "The probability of the event was estimated on an adaptive emulator",
    "optimise": "The objective was optimised by Bayesian optimisation in batches",
    "pf_assimilate": "The state was estimated by sequential data assimilation",
    "pf_assimilate bootstrap": (
        "The state was estimated by a bootstrap particle filter (Gordon, Salmond and Smith 1993)"
    ),
    "pf_assimilate optimal": (
        "The state was estimated by a particle filter with the locally optimal proposal "
        "(Doucet, Godsill and Andrieu 2000)"
    ),
    "pf_assimilate letkf": (
        "The state was estimated by a local ensemble transform Kalman filter (Hunt, Kostelich and "
        "Szunyogh 2007)"
    ),
}
# The full reference of each citation in `_METHODS`.
_REFERENCES = {
    "Acerbi 2018": "Variational Bayesian Monte Carlo. Adv. Neural Inf. Process. Syst. 31",
    "Chiachio et al. 2014": (
        "Approximate Bayesian computation by subset simulation. SIAM J. Sci. Comput. 36"
    ),
    "Ching and Chen 2007": "J. Eng. Mech. 133(7), 816-832",
    "Craig et al. 1997": "Case Studies in Bayesian Statistics, volume 3. Springer",
    "Doucet, Godsill and Andrieu 2000": "Stat. Comput. 10, 197-208",
    "Gordon, Salmond and Smith 1993": "IEE Proc. F 140(2), 107-113",
    "Hunt, Kostelich and Szunyogh 2007": "Physica D 230(1-2), 112-126",
    "Morris 1991": "Technometrics 33(2), 161-174",
    "Owen 2014": "SIAM/ASA J. Uncertain. Quantif. 2(1), 245-251",
    "Rasmussen and Williams 2006": "Gaussian Processes for Machine Learning. MIT Press",
    "Roache 1994": "J. Fluids Eng. 116(3), 405-413",
    "Saltelli et al. 2010": "Comput. Phys. Commun. 181(2), 259-270",
    "Sudret 2008": "Reliab. Eng. Syst. Saf. 93(7), 964-979",
    "Xiu and Karniadakis 2002": "SIAM J. Sci. Comput. 24(2), 619-644",
}
_SETTING_KEYS = (
    "method",
    "filter",
    "target",
    "design",
    "emulator",
    "polynomial_order",
    "particles",
)
_LIBRARIES = {"numpy": "NumPy", "scipy": "SciPy", "chaospy": "chaospy", "pyvbmc": "PyVBMC"}
_TASK_LIBRARIES = {"chaospy": "pce_analysis", "pyvbmc": "vbmc_calibrate"}
_MAX_LISTED_PARAMETERS = 12


def build_methods_paragraph(
    summary: Mapping[str, Any], solver: str, distributions: Mapping[str, str]
) -> str:
    """Describe the result whose summary.json is `summary`, in sentences that a paper can use."""
    task = summary["task"]
    settings = {k: summary[k] for k in _SETTING_KEYS if isinstance(summary.get(k), str | int)}
    variants = (*(f"{task} {value}" for value in settings.values()), task)
    method = next(
        (_METHODS[key] for key in variants if key in _METHODS), f"The task {task} was run"
    )
    details = ", ".join(f"{key}={value}" for key, value in settings.items())
    sentences = [f"{method}. Settings: {details}." if details else f"{method}."]
    if len(distributions) > _MAX_LISTED_PARAMETERS:
        sentences.append(f"There were {len(distributions)} uncertain parameters.")
    elif distributions:
        listing = "; ".join(f"{name}, {text}" for name, text in distributions.items())
        sentences.append(f"The parameters' distributions were: {listing}.")
    run_count, failed_count = summary["runs"], summary["failed"]
    sentences.append(
        f"The result uses {run_count} run{'s' * (run_count != 1)}"
        + (f" of {solver}" if solver else "")
        + (f"; {failed_count} more failed." if failed_count else ".")
    )
    sentences.append(
        f"It was computed with fabneso_plus {__version__} (random seed {summary['seed']}), "
        f"{', '.join(_list_versions(task))}."
    )
    if references := [f"{key}, {text}." for key, text in _REFERENCES.items() if key in method]:
        sentences += ["References:", *references]
    return " ".join(sentences)


def _list_versions(task: str) -> list[str]:
    from importlib.metadata import version

    names = [n for n in _LIBRARIES if n in sys.modules and _TASK_LIBRARIES.get(n, task) == task]
    return [
        f"Python {platform.python_version()}",
        *(f"{_LIBRARIES[n]} {version(n)}" for n in names),
    ]
