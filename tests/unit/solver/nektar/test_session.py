import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabneso_plus.solver.nektar.session import Session
from fabneso_plus.solver.rendering import normalize_value

MALFORMED_SESSION = b"""\xef\xbb\xbf
<?xml version="1.0"?>
<NEKTAR xmlns:x="y"><!I a comment of sorts />
<!-- <CONDITIONS><PARAMETERS><P> a = 0 </P></PARAMETERS></CONDITIONS> -->
<CONDITIONS>
  <SOLVERINFO><I PROPERTY="x" VALUE=-10 /></SOLVERINFO>
  <PARAMETERS>
    <!-- <P> a = 7 </P> caf\xe9 -->
    <P> a = 3 <!-- not read: --> + 4 </P>
    <P><!-- first --> lambda =
        2^3^2 </P>
    <P/> <P><![CDATA[ c = -a^2 ]]></P>
    <Q> d = 010 </Q>
    <TIMELEVEL VALUE="1"><P> d = d + 1 </P></TIMELEVEL>
  </PARAMETERS>
  <PARAMETERS><P> ignored = 1 </P></PARAMETERS>
  <REGION><P VAR="u" VALUE="[2]" /><D VAR="v" VALUE="x<1" /></REGION>
</CONDITION>
</NEKTAR>"""


def test_malformed_xml_is_parsed_like_nektar():
    assert Session.parse(MALFORMED_SESSION).evaluate_parameters() == {
        "a": 3,
        "lambda": 512,
        "c": -9,
        "d": 11,
    }


def test_edit_changes_only_value():
    edited = Session.parse(MALFORMED_SESSION).replace_values({"a": "5"})
    assert edited == MALFORMED_SESSION.replace(b"a = 3 ", b"a = 5 ")
    assert Session.parse(edited).evaluate_parameters()["c"] == -25


@given(
    st.dictionaries(
        st.sampled_from(["a", "lambda", "d"]), st.floats(allow_nan=False, allow_infinity=False)
    )
)
def test_values_round_trip(values):
    texts = {name: str(normalize_value(value)) for name, value in values.items()}
    actual = Session.parse(
        Session.parse(MALFORMED_SESSION).replace_values(texts)
    ).evaluate_parameters()
    assert {name: actual[name] for name in values} == values


TOKENS = (
    b'<P>|</P>|<PARAMETERS>|</PARAMETERS>|<CONDITIONS>|<!--|-->|<![CDATA[|]]>|a|=|1| |<|>|"|/|\xff'
)


@given(st.lists(st.sampled_from(TOKENS.split(b"|")), max_size=40).map(b"".join))
def test_arbitrary_markup_is_preserved(content):
    session = Session.parse(b"<PARAMETERS><P>" + content)
    session.evaluate_parameters()
    assert session.replace_values({}) == session.content
    assert len(Session.parse(session.replace_values({"a": "2"})).entries) == len(session.entries)


def test_edit_preserves_tags_after_unclosed_cdata():
    content = b"<PARAMETERS><P>a=1</P><P><![CDATA[b=2</P></PARAMETERS>]]>"
    assert Session.parse(content).replace_values({"a": "1", "b": "3"}) == content


def test_integral_floats_render_as_integers():
    texts = [str(normalize_value(value)) for value in (100.0, 1e18, 0.1, np.float64(0.5))]
    assert texts == ["100", "1e+18", "0.1", "0.5"]


CONDITIONS = b"<CONDITIONS><PARAMETERS><P> n = 8 </P><P> both = 1 </P></PARAMETERS></CONDITIONS>"
PARTICLES = b"""<PARTICLES><PARAMETERS><P> period = n/2 </P><P> both = 2 </P></PARAMETERS>
<SPECIES><S ID="0"><P> Mass = 40 </P></S></SPECIES></PARTICLES>"""


@pytest.mark.parametrize("content", [CONDITIONS + PARTICLES, PARTICLES + CONDITIONS])
def test_particles_are_evaluated_after_conditions(content):
    session = Session.parse(content)
    assert session.evaluate_parameters() == {"n": 8, "both": 2, "period": 4}
    expected = content.replace(b"both = 1", b"both = 7").replace(b"both = 2", b"both = 7")
    assert session.replace_values({"both": "7"}) == expected


@pytest.mark.parametrize("content", [CONDITIONS + PARTICLES, PARTICLES + CONDITIONS])
def test_new_parameter_is_added_to_both_blocks(content):
    entries = Session.parse(content).add_parameters(["extra", "PERIOD"]).entries
    assert [entry.name for entry in entries] == ["n", "both", "extra", "period", "both", "extra"]


def test_particles_are_parsed_once_without_condition_parameters():
    entries = Session.parse(b"<CONDITIONS><VARIABLES/></CONDITIONS>" + PARTICLES).entries
    assert [entry.block for entry in entries] == [b"PARTICLES"] * 2
