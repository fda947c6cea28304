import pytest

from barnraise.protocol.wording import printable, short_bytes, short_count, short_duration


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
