import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capsx import CapsxError
from capsx.data.listing.text import read_text

WESTERN = ["é", "ÀÉ", "ÄÖÜ", "€", "café", "Größe", "cat", "“a”", "œuf"]
ANY_SCRIPT = [*WESTERN, "猫", "犬é", "кот"]
WORDS = {"cp1252": WESTERN, "utf-8": ANY_SCRIPT, "utf-8-sig": ANY_SCRIPT, "utf-16": ANY_SCRIPT}


@settings(max_examples=300)
@given(st.sampled_from(list(WORDS)), st.sampled_from(["{0}.png,{1}\n", "{1};{0}.png\n"]), st.data())
def test_short_listings_in_every_encoding(tmp_path_factory, encoding, line, data):
    words = data.draw(st.lists(st.sampled_from(WORDS[encoding]), min_size=1, max_size=5))
    text = "".join(line.format(index, word) for index, word in enumerate(words))
    file = tmp_path_factory.getbasetemp() / "list.csv"
    file.write_bytes(text.encode(encoding))
    assert read_text(file) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_no_mark_is_read_if_it_is_ascii_and_else_refused(tmp_path, encoding):
    file = tmp_path / "list.csv"
    file.write_bytes("a.png,cat\n".encode(encoding))
    assert read_text(file) == "a.png,cat\n"
    for word in ("€", "кот", "é"):
        file.write_bytes(f"a.png,{word}\n".encode(encoding))
        with pytest.raises(CapsxError, match="Save it as UTF-8"):
            read_text(file)
