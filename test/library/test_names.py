import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from oiparts_ros.errors import InputError
from oiparts_ros.library.names import check_distinct_names, normalize_name, to_topic_token


@settings(max_examples=300)
@given(st.text(min_size=1, max_size=64) | st.text("_-/~{}. 9aé", min_size=1, max_size=64))
@example("㎯" * 64)  # each of these grows to several letters
def test_every_token_is_a_valid_topic_segment(name):
    assert re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", to_topic_token(name))
    assert len(to_topic_token(name)) <= 74


def test_tokens_stay_readable():
    assert [to_topic_token(n) for n in ("wrap-grasp", "2nd  jaw", "poignée")] == [
        "wrap_grasp",
        "n2nd_jaw",
        "poignee",
    ]


def test_non_latin_names_get_distinct_tokens():
    assert to_topic_token("把手") != to_topic_token("杯口")


def test_names_are_stripped_and_unicode_normalized():
    assert normalize_name(" poigne\u0301e\r\n", "part") == "poignée"


@pytest.mark.parametrize(("name", "message"), [(" ", "empty"), ("x" * 65, "limit"), ("a\0b", "control")])
def test_invalid_names_are_rejected(name, message):
    with pytest.raises(InputError, match=message):
        normalize_name(name, "part")


def test_names_that_share_a_topic_are_rejected():
    with pytest.raises(InputError, match="'a-b' and 'a b'"):
        check_distinct_names(["a-b", "a b"], "part")
