import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qmon.model import units
from qmon.model.errors import BadInput
from qmon.model.settings import MAX_RATE, OPTIONS, Settings


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("record-size", "64KiB", 65536),
        ("record_size", " 1.5 MiB", 3 << 19),
        ("record-size", "65,536", 65536),
        ("rate", "2k", 2000),
        ("rate", "MAX", MAX_RATE),
        ("sample-rate", "2.4 MS/s", 2.4e6),
        ("centre-frequency", "1090MHz", 1.09e9),
        ("duration", "2h", 7200),
        ("duration", "10", 10),
        ("kernel-time", "250 µs", 250e-6),
        ("layout", "Per-Stage", "per-stage"),
        ("param", "b=2, a=0.5", (("a", 0.5), ("b", 2))),
    ],
)
def test_values_as_people_type_them(key, text, value):
    assert getattr(Settings().with_options({key: text}), key.replace("-", "_")) == value


@pytest.mark.parametrize(
    ("key", "text"),
    [("queues", "0"), ("queues", "17"), ("buffers", "1.5"), ("rate", "nan"), ("rate", "0,500"), ("rate", "-1"),
     ("fft-size", "1"), ("shape", "4x0"), ("shape", "1x2x3"),
     ("record-size", "1e999"), ("duration", "soon"), ("layout", "fast"), ("param", "a")],
)  # fmt: skip
def test_a_bad_value_names_its_option_and_the_cure(key, text):
    with pytest.raises(BadInput, match=f"^{key} cannot be .* Give "):
        Settings().with_options({key: text})


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(BadInput, match="Did you mean buffers"):
        Settings().with_pairs("queues=2, bufers=3")


def test_an_empty_box_means_the_default():
    assert Settings(rate=5.0, queues=9).with_text("rate", " ").with_pairs("queues=auto") == Settings()


@given(st.sampled_from(sorted(OPTIONS)), st.text(max_size=12) | st.text("0123456789.,e-+_ kMiBms=a", max_size=12))
def test_any_text_is_refused_or_survives_being_written_back(name, text):
    with contextlib.suppress(BadInput):
        settings = Settings().with_options({name: text})
        assert settings.with_options({name: settings.text(name)}).text(name) == settings.text(name)


@pytest.mark.parametrize(
    ("shown", "text"),
    [
        (units.format_ns(1234567), "1.23 ms"),
        (units.format_ns(999), "999 ns"),
        (units.format_bytes(3 << 20), "3 MiB"),
        (units.format_byte_rate(5.4e10), "54 GB/s"),
        (units.format_byte_rate(999_800), "1 MB/s"),
        (units.format_rate(21000.4), "21,000"),
        (units.format_rate(0.05), "0.05"),
    ],
)
def test_figures_as_they_are_read(shown, text):
    assert shown == text
