import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsx import CapsxError
from capsx.core.options import Spec

NAMES = st.from_regex(r"[a-z][a-z0-9+.-]{0,8}", fullmatch=True)
KEYS = st.from_regex(r"[a-z][a-z_]{0,6}", fullmatch=True)
WORDS = st.from_regex(r"w[\w=:/.é-]{0,8}", fullmatch=True)
VALUES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS
OPTIONS = st.dictionaries(KEYS, VALUES, max_size=4)


def with_types(options):
    return {key: (value, type(value)) for key, value in options.items()}


@given(NAMES, OPTIONS)
def test_a_spec_reads_back_as_it_was_written(name, options):
    text = str(Spec(name, options))
    found = Spec.parse(text)
    assert (found.name, with_types(found.options)) == (name, with_types(options))
    assert Spec.name_in(text) == name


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
