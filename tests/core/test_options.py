from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsx import CapsxError
from capsx.core.options import Spec

NAMES = st.from_regex(r"[a-z][a-z0-9+.-]{0,8}", fullmatch=True)
KEYS = st.from_regex(r"[a-z][a-z_]{0,6}", fullmatch=True)
WORDS = st.from_regex(r"w[\w=:/.é-]{0,8}", fullmatch=True)
MISTAKABLE = ["1", "01", "-2.5", "1e3", "1_0", "nan", "inf", "True", "none", "", " a", "a,b=1"]
TEXTS = WORDS | st.sampled_from(MISTAKABLE) | st.text(alphabet="a1,:= '\"\\\n[", max_size=6)
VALUES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS
VALUES |= st.lists(st.integers() | TEXTS, max_size=3) | st.tuples(TEXTS)
OPTIONS = st.dictionaries(KEYS, VALUES, max_size=4)


def with_types(options):
    return {key: (value, type(value)) for key, value in options.items()}


@given(NAMES, OPTIONS)
def test_a_spec_reads_back_as_it_was_written(name, options):
    text = str(Spec(name, options))
    found = Spec.parse(text)
    assert (found.name, with_types(found.options)) == (name, with_types(options))
    assert Spec.name_in(text) == name


@pytest.mark.parametrize("text", MISTAKABLE)
def test_text_stays_text(text):
    options = {"a": text, "b": 1}
    assert Spec.parse(str(Spec("name", options))).options == options
    assert Spec.parse_path(str(Spec("a:b/list.csv", options))) == Spec("a:b/list.csv", options)


@pytest.mark.parametrize(
    ("value", "written"),
    [
        (1, "a=1"),
        (True, "a=true"),
        (None, "a=None"),
        ("it's", "a=it's"),
        ('"1"', 'a="1"'),
        (np.int64(1), "a=1"),
        (Path("masks"), "a=masks"),
        ("1", "a:='1'"),
        (np.str_("1"), "a:='1'"),
        (Path("x,y"), "a:='x,y'"),
        ([np.float32(0.5), Path("x")], "a:=[0.5, 'x']"),
    ],
)
def test_only_what_would_be_misread_is_written_as_in_python(value, written):
    assert str(Spec("name", {"a": value})) == f"name:{written}"


@pytest.mark.parametrize("text", ["name:a:='open,b=1", "name:a:=word", "name:a:=print(1)"])
def test_what_is_no_python_value_is_refused(text):
    with pytest.raises(CapsxError, match="key:='text'"):
        Spec.parse(text)


@given(NAMES, OPTIONS, OPTIONS)
def test_keywords_win_over_the_text(name, written, keywords):
    assert Spec.parse(str(Spec(name, written)), **keywords).options == {**written, **keywords}


@given(st.text(alphabet="ab:=, -1.", max_size=12))
def test_any_text_is_read_or_refused(text):
    try:
        spec = Spec.parse(text)
    except CapsxError as error:
        assert "key=value" in str(error)
    else:
        assert Spec.parse(str(spec) if spec.name else text) == spec


@pytest.mark.parametrize(
    ("text", "path", "options"),
    [
        ("scans", "scans", {}),
        (r"C:\scans:masks=D:\masks", r"C:\scans", {"masks": r"D:\masks"}),
        ("a:b/list.csv:label-column=grade", "a:b/list.csv", {"label_column": "grade"}),
    ],
)
def test_a_path_with_options(text, path, options):
    assert Spec.parse_path(text) == Spec(path, options)


def test_a_path_that_exists_is_not_cut(tmp_path):
    (tmp_path / "run:seed=1").mkdir()
    assert Spec.parse_path(f"{tmp_path}/run:seed=1").options == {}
