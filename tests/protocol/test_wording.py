import pytest

from barnraise.protocol.wording import (
    legible,
    printable,
    short_bytes,
    short_count,
    short_duration,
    spelt_out,
)


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0, "0"), (999, "999"), (999.6, "1k"), (139_584, "140k"), (2e21, "2,000E")],
)
def test_counts(value, expected):
    assert short_count(value) == expected


def test_bytes_and_durations():
    assert short_bytes(1_234_567) == "1.23 MB"
    assert [short_duration(s) for s in (0.2, 40, 600, 10_800)] == ["1 s", "40 s", "10 min", "3 h"]


def test_text_cannot_steer_a_terminal():
    assert printable("é\x1b[2J\x9b\n") == "é\ufffd[2J\ufffd\n"


def test_ordinary_text_keeps_its_spaces_and_joiners():
    text = "Oui\xa0! \U0001f469\u200d\U0001f52c\u3000"
    assert printable(text) == spelt_out(text) == legible(text) == text


def test_data_names_what_has_no_look_and_a_sample_leaves_it_out():
    assert spelt_out("a\r\n\x1b\u202e\ufffd\x03") == "a\n<U+001B><U+202E>\ufffd<end>"
    assert legible("a\x1b\u202e\ufffd\x03b") == "ab"
