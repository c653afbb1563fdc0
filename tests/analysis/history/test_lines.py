import numpy as np
import pytest

from qmon.analysis.history.lines import Accumulator, Coverage, Waterfall, peaks
from qmon.analysis.history.subjects import Subject
from qmon.model.arrays import ArrayInfo, Axis
from qmon.model.results.preview import Preview
from qmon.model.results.tiles import Crop, Tile
from qmon.model.samples import SampleFormat

NO_INPUT = np.empty(0, np.uint8)


def test_the_average_and_the_maximum_begin_again_with_other_points():
    accumulator = Accumulator(4)
    for values in ([1, np.nan], [5, 2], [3, 2]):
        accumulator.add(Tile(0, np.array([values])))
    assert (accumulator.average.values.tolist(), accumulator.maximum.values.tolist()) == ([[3, 2]], [[5, 2]])
    accumulator.add(Tile(0, np.array([[0, 0]]), first=(0, 8)))
    assert (accumulator.count, accumulator.maximum.values.tolist()) == (1, [[0, 0]])


def test_peaks_skip_shoulders_and_what_is_not_a_number():
    assert peaks(np.array([0, 9, 0, 8, 0, np.nan, 0, 0, 5, 0, 0, 0, 6]), 3, 2) == [1, 12, 8]
    assert peaks(np.full(5, -np.inf), 3, 1) == []


@pytest.mark.parametrize(("step", "words"), [(1, "every result"), (12, "showing 1 result in 12")])
def test_coverage_counts_good_records(step, words):
    coverage = Coverage()
    for at in range(100):
        coverage.add(Preview(1000 * at, NO_INPUT, ordinal=at * step))
    assert str(coverage) == words


def test_a_waterfall_keeps_a_short_burst_at_its_time_and_leaves_a_pause_empty():
    subject = Subject(ArrayInfo("a", "float32", (Axis("x", 1000),)), "device", SampleFormat(), 0)
    lines = np.zeros((500, 1000), np.float32)
    lines[399, 501] = 7
    kept = [at for at in range(500) if not 100 <= at < 200]
    previews = [Preview(at, NO_INPUT, (lines[at],), time_ns=at * 10**7 + 1000) for at in kept]
    image, span_s = Waterfall(subject).image(previews, Crop(0, end=(1, 1000), pixels=(1, 100)), 50)
    assert (span_s, np.argwhere(image == 7).tolist()) == (5, [[39, 50]])
    assert np.flatnonzero(np.isnan(image[:, 0])).tolist() == list(range(10, 19))


@pytest.mark.parametrize(("absent", "lost", "blank"), [((), 0, 0), (range(30, 40), 0, 0.45), ((30, 31), 8, 0.19)])
def test_bursts_fill_a_waterfall_unless_the_source_pauses_or_records_are_lost(absent, lost, blank):
    subject = Subject(ArrayInfo("a", "float32", (Axis("x", 4),)), "device", SampleFormat(), 0)
    times_ns = [burst * 64_000_000 + at * 100_000 for burst in range(80) if burst not in absent for at in range(4)]
    previews = [
        Preview(at + lost * (at >= 120), NO_INPUT, (np.ones(4, np.float32),), time_ns=time_ns, ordinal=at)
        for at, time_ns in enumerate(times_ns)
    ]
    image, span_s = Waterfall(subject).image(previews, Crop(0, end=(1, 4), pixels=(1, 4)), 500)
    assert np.isnan(image[:, 0]).mean() * span_s == pytest.approx(blank, abs=0.02 * bool(blank))
