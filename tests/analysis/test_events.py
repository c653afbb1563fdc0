import pytest

from qmon.analysis.events import EventText, describe_event
from qmon.analysis.history.episodes import Episode
from qmon.analysis.history.log import Entry, ending_entry, refusal_entry
from qmon.model.endings import Ending
from qmon.model.messages import Finished
from tests.analysis.constructed import Rig, Run, kernel


@pytest.mark.parametrize(
    ("rig", "buffers", "cause"),
    [
        (Rig(stalls=[(500_000, 300_000)]), 8, "brief stall"),
        (kernel(15_000), 8, "kernel too slow"),
        (Rig(), 1, "too few buffers"),
    ],
)
def test_an_overrun_is_one_line_with_its_count_and_cause(rig, buffers, cause):
    run = Run(rig, rate=100, queues=1, buffers=buffers)
    (episode,) = run.history.episodes.all
    text = describe_event(episode)
    assert (text.line, text.severity) == (f"Overrun: {run.lost} records lost ({cause})", "loss")
    assert "(predicted)" in text.detail and "occupied buffer" in text.detail and "Cause:" not in text.detail


@pytest.mark.parametrize("explanation", ["", "Buffer 1 was held by record 49 for 301 ms. A brief stall."])
def test_an_overrun_with_no_stated_cause_keeps_its_whole_explanation(explanation):
    assert describe_event(Episode(5, 5, 1, 1, 49, explanation)) == EventText(
        "Overrun: 1 record lost", explanation, "loss"
    )


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (
            "notice",
            "a.wav plays at 2.4 MHz. Set it. Or not.",
            ("a.wav plays at 2.4 MHz.", "Set it. Or not.", "warning"),
        ),
        ("notice", "It is full. qmon skips it.", ("It is full.", "qmon skips it.", "warning")),
        ("error", "No build:\nline 1\nline 2", ("Error: No build:", "line 1\nline 2", "error")),
        ("note", "Lamp on, e.g. at 5 V", ("Note: Lamp on, e.g. at 5 V", "", "note")),
        ("change", "queues 2 → 3", ("queues 2 → 3", "", "info")),
    ],
)
def test_a_log_entry_is_split_after_its_first_sentence(kind, text, expected):
    assert describe_event(Entry(0, kind, text)) == EventText(*expected)


def test_refusals_and_endings_are_worded_for_the_window():
    refusal = describe_event(refusal_entry(0, "It is big. Use less."))
    assert refusal == EventText("Change refused: It is big.", "Use less.", "warning")
    assert describe_event(ending_entry(0, Finished(Ending.DURATION))) == EventText(
        "Ended: time limit reached.", "", "info"
    )
