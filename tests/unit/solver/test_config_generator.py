import shutil

import yaml

from fabneso_plus.config.model import load_config
from fabneso_plus.solver.config_generator import generate_config
from fabneso_plus.solver.readers.outputs import read_output
from fabneso_plus.solver.readers.tools import FieldConvertSpec
from tests.unit.io.formats.test_solver_formats import DATA_DIRECTORY

SESSION = """<NEKTAR><CONDITIONS><VARIABLES><V ID="0"> u </V></VARIABLES></CONDITIONS><FILTERS>
<FILTER TYPE="Energy"/> <FILTER TYPE="ModalEnergy"></FILTER> <FILTER TYPE='Mean'/>
<FILTER TYPE="Error"/> <FILTER TYPE="Checkpoint"/> <FILTER TYPE="LagrangianPoints"/>
<!-- <FILTER TYPE="Electrogram"/> -->
<FILTER TYPE="Energy1D"><PARAM NAME="OutputFile"> line </PARAM></FILTER>
<FILTER TYPE="AeroForces"><PARAM NAME="OutputFile">plain.fce</PARAM></FILTER>
<FILTER TYPE="AeroForces"><PARAM NAME="OutputFile">planes</PARAM></FILTER>
<FILTER TYPE="HistoryPoints"><PARAM NAME="Points">0.1 0.5 0 0.3 0.25 0</PARAM></FILTER>
<FILTER TYPE="Integral">
  <PARAM NAME="OutputFile">adr</PARAM><PARAM NAME="Composites">C[0],C[1]</PARAM>
</FILTER></FILTERS></NEKTAR>"""


def test_drafted_outputs_read_files_of_real_filters(tmp_path):
    shutil.copytree(
        DATA_DIRECTORY / "nektar", tmp_path, copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    (tmp_path / "fourier.xml").write_text(SESSION)
    text, _ = generate_config(tmp_path, "IncNavierStokesSolver")
    (tmp_path / "config.yml").write_text(text)
    outputs, tool = load_config(str(tmp_path)).outputs, FieldConvertSpec((), (), None)
    assert {k: read_output(tmp_path, v, tool).values.shape for k, v in outputs.items()} == {
        **dict.fromkeys(["kinetic_energy", "enstrophy", "mean_u", "error_u"], (3,)),
        **dict.fromkeys(["force_1", "force_2", "integral_u_0", "integral_u_1"], (3,)),
        **dict.fromkeys(["force_1_2", "force_2_2"], (3, 5)),
        **dict.fromkeys(["modal_energy", "probes"], (3, 2)),
        "spectrum": (2, 6),
    }
    assert outputs["probes"][0].probe_names == ("x=0.1 y=0.5", "x=0.3 y=0.25")
    assert "LagrangianPoints has no draft" in text
    uncommented = yaml.safe_load(text.replace("# checkpoint:", "checkpoint:"))
    assert uncommented["outputs"]["checkpoint"]["file"] == "fourier_{last}.chk"
