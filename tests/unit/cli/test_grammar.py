"""Parsing of the command grammar."""

from hypothesis import given
from hypothesis import strategies as st

from fabneso_plus.cli.grammar import parse_call


def test_parse_call_joins_words_and_respects_brackets():
    call = parse_call(["task:", "cfg,", "a=max(1,2),b=0:1,", r"c=x\,y=z", "n=3,"])
    assert (call.task, call.positional) == ("task", ["cfg"])
    assert call.keywords == {"a": "max(1,2)", "b": "0:1", "c": "x,y=z", "n": "3"}


@given(st.dictionaries(st.text("abc_.", min_size=1), st.text("abc1:=.-$'", min_size=1)))
def test_parse_call_round_trips_keywords(keywords):
    assert parse_call(["t:c," + ",".join(map("=".join, keywords.items()))]).keywords == keywords
