import pytest

from fabneso_plus.errors import InputError
from fabneso_plus.solver.nektar.settings import find_settings, replace_settings

SESSION = b"""<NEKTAR>
<EXPANSIONS>
  <!-- <E COMPOSITE="C[0]" NUMMODES="9" FIELDS="u" /> -->
  <E COMPOSITE="C[0]" NUMMODES="6" FIELDS="u,v" /> <E COMPOSITE="C[0]" NUMMODES='5' FIELDS="p" />
</EXPANSIONS>
<CONDITIONS>
  <SOLVERINFO> <I VALUE="Continuous" PROPERTY="Projection" /> </SOLVERINFO>
  <TIMEINTEGRATIONSCHEME> <METHOD> IMEX </METHOD> <ORDER>2</ORDER> </TIMEINTEGRATIONSCHEME>
</CONDITIONS>
</NEKTAR>"""


def test_only_named_values_are_replaced():
    values = {"NUMMODES": 4, "Projection": "a<b", "TimeIntegrationOrder": 3}
    expected = SESSION.replace(b'"6"', b'"4"').replace(b"'5'", b"'3'").replace(b">2<", b">3<")
    assert replace_settings(SESSION, values) == expected.replace(b"Continuous", b"a&lt;b")
    assert ("TimeIntegrationMethod", "IMEX") in [item[:2] for item in find_settings(SESSION)]


def test_fractional_mode_count_is_rejected():
    with pytest.raises(InputError, match="must be an integer"):
        replace_settings(SESSION, {"NUMMODES": 4.5})


def test_empty_variant_is_removed():
    session = SESSION.replace(b"<ORDER>", b"<VARIANT> dirk </VARIANT><ORDER>")
    assert replace_settings(session, {"TimeIntegrationVariant": ""}) == SESSION
