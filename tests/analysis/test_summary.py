from contextlib import closing
from datetime import datetime

import pytest

from qmon.analysis.summary import summarise
from qmon.analysis.summary_text import in_words
from qmon.client.views.opening import open_trace
from qmon.model.timing.clock_time import format_moment, format_time
from tests.analysis.constructed import Rig, Run
from tests.released.fixtures import FOLDER


def summary_of(name):
    with closing(open_trace(FOLDER / name)) as recording:
        return recording.summary()


def test_the_run_its_overruns_and_its_notes_have_clock_times():
    summary = summary_of("run.qmon")
    words, started_s, (episode,) = dict(in_words(summary)), summary["started"], summary["episodes"]
    assert datetime.fromisoformat(episode["at"]).timestamp() - started_s == pytest.approx(episode["start_s"], abs=1e-3)
    assert words["Time"].startswith(format_time(started_s))
    assert words["Overrun"].startswith(f"At {format_time(started_s + episode['start_s'])}")
    assert format_time(started_s + summary["notes"][0]["time_s"]) in words["Note"]


def test_the_words_give_the_reason_for_an_error():
    assert "the cable is loose" in dict(in_words(summary_of("failed.qmon")))["Error"]


def test_padding_is_summed_over_the_passes_of_a_loop(run, tmp_path):
    (tmp_path / "a.bin").write_bytes(bytes(1024))
    summary = run(source=tmp_path / "a.bin", workload="copy", record_size="8KiB", loop=True, records=10).summary()
    padding = dict(in_words(summary))["Padding"]
    assert padding == "The last record of each pass was padded, with 70 KiB of silence in all."


@pytest.mark.parametrize("then", [None, (2.5, Rig())])
def test_advice_on_settings_that_have_since_changed_says_so(then):
    run = Run(Rig(stalls=[(500_000, 300_000)]), then, rate=100, buffers=8, duration=4)
    summary = summarise(run.history, run.analyst.overall)
    words = dict(in_words(summary))
    assert words["Advice 1"].startswith("For the earlier settings: ") == ("Change" in words) == bool(then)
    if then:
        changed = format_moment(0, summary["changes"][0]["time_s"])
        assert f"to {changed}" in words["Advice"] and words["Change"].startswith(f"At {changed}")
