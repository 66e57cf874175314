"""FabNESO's analysis of finished runs. It is `pce_analysis`, on this computer, and makes no runs.

It takes the campaign of a neso_pce_ensemble, or a results directory that FabNESO wrote.
"""

import tempfile
from pathlib import Path

from fabneso_plus.driver.delegation import resolve_delegation, run_delegation
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.interop.fabneso_analysis import AnalysisOptions, translate_analysis
from fabneso_plus.reporting.result import Result


def analyse_runs(options: AnalysisOptions) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        return run_delegation(
            translate_analysis(options, Path(scratch), lambda call: resolve_delegation(call).spec)
        )


neso_pce_analysis = define_task(AnalysisOptions, analyse_runs)
