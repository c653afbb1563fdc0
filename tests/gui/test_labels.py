from dataclasses import replace

import pytest

from qmon.analysis.history.log import Difference, Entry, change_entry
from qmon.gui.parts.labels import change_with_labels, with_labels


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Raise record-size or lower fft-size.", "Raise “Record size” or lower “FFT size”."),
        ("queues cannot be 'a record-size b'.", "“Queues” cannot be 'a record-size b'."),
        ("The card's limit is low, so use --header seq-size.", "The card's limit is low, so use “Header” seq-size."),
    ],
)
def test_a_message_names_controls_by_their_labels(message, shown):
    assert with_labels(message) == shown


@pytest.mark.parametrize(
    "message",
    [
        "Saved /data/record-size and fft-size.png at a high rate.",
        "Pipe samples in, as in: rtl_sdr - | qmon --source - --dtype cu8",
        "Unpack it: `xz --force FILE`. Give cliloader --chrome-device-timeline.",
    ],
)
def test_file_names_and_commands_stay_as_they_are(message):
    assert with_labels(message) == message


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (Difference("fft-size", "1024", "256"), "FFT size 1024 → 256"),
        (Difference("table", "no file", "rate → 2.npy", "dark"), "Table dark loaded from rate → 2.npy"),
        (Difference("table", "lid.npy", "no file", "dark"), "Table dark no longer uses lid.npy"),
        (Difference("param", "average=4", "average=4,tune_khz=300"), "tune_khz default → 300"),
        (Difference("region", "a=1,2,3x4,b=0,0,1x1", "a=2,2,3x4,b=0,0,1x1"), "a moved"),
        (Difference("region", "a=1,2,3x4", "spot=1,2,3x4"), "a renamed spot"),
        (Difference("ring", "16", "64 buffers"), "Ring 16 → 64 buffers"),
    ],
)
def test_a_change_of_settings_names_its_controls(change, shown):
    assert change_with_labels(Entry(0, "change", str(change), changes=(change,))) == shown


def test_a_changed_parameter_is_shown_by_its_label_and_exported_by_its_key(start):
    session = start(source="sim:pulses", workload="pulses", param="high=4000", records=1)
    session.wait()
    before = session.history.setup
    after = replace(before, settings=before.settings.with_options({"param": "high=3250"}))
    entry = change_entry(0, before, after)
    assert change_with_labels(entry) == "Highest height (counts) 4000 → 3250"
    assert entry.text == "param high=4000 → high=3250"
