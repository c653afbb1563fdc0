import numpy as np
import pytest

from qmon.acquisition.buffers import Block
from qmon.ipc.mailbox import Mailbox
from qmon.model.arrays import ArrayInfo, Axis
from qmon.model.messages import Report, Totals
from qmon.model.processing import ResultsChanged
from qmon.model.results.preview import Viewport
from qmon.model.results.tiles import Crop
from qmon.model.results.viewports import Viewports
from qmon.results.previews import PreviewSink
from qmon.results.reducer import Reducer
from qmon.results.sink import Provenance, ResultBlock
from qmon.station.link.previews import for_window, is_viewport

INFO = ArrayInfo("image", "float32", (Axis("row", 512), Axis("column", 512)))
IMAGE = np.arange(512 * 512, dtype=np.float32).reshape(512, 512)
WHOLE, ZOOMED = Crop(0, pixels=(128, 128)), Crop(0, first=(100, 200), end=(140, 260))


def offer(reducer, record, reused=False):
    parts = [(IMAGE + record).view(np.uint8).reshape(1, -1)]
    result = ResultBlock(Block(record, 1, 0, 0), parts, record, reused_below=[record + reused])
    reducer.latest = (result, tuple(parts), (INFO,), None, record, None)
    reducer.turn()
    assert len(result.users) == 1  # the scheduler's own
    return reducer.take()


def test_each_window_gets_its_own_part_of_only_the_latest_image():
    reducer = Reducer()
    reducer.crops = (WHOLE, ZOOMED, Crop(5), Crop(0, plane=3))
    reports = [Report(previews=tuple(offer(reducer, record))) for record in range(2)]
    (earlier,), (latest,) = (one.previews for one in for_window(reports, Viewport((ZOOMED,))))
    assert not earlier.overviews
    (tile,) = latest.details
    assert np.array_equal(tile.values, IMAGE[100:140, 200:260] + 1)
    assert for_window(reports, Viewport((WHOLE,)))[1].previews[0].details[0].values.shape == (128, 128)
    assert is_viewport(Viewport((WHOLE,))) and not is_viewport(Viewport((Crop(0, pixels=("a", 1)),)))


def test_images_cost_a_slow_reader_none_of_the_timelines_detail():
    reducer, mailbox = Reducer(), Mailbox(3 << 20)
    reducer.crops = (Crop(0, pixels=(512, 512)),)
    for record in range(20):
        mailbox.put(Report(previews=tuple(offer(reducer, record))))
    reports = list(iter(mailbox.get, None))
    assert [(one.detailed, len(one.previews[0].details)) for one in reports] == [(True, 0)] * 19 + [(True, 1)]


def test_a_copy_of_reused_memory_is_discarded_and_the_next_preview_is_subsampled():
    reducer = Reducer()
    reducer.crops = (WHOLE,)
    assert offer(reducer, 0, reused=True) == []
    reducer._subsamples_until_s += 3600
    (tile,) = offer(reducer, 1)[0].details
    assert tile.is_sampled and np.array_equal(tile.values, IMAGE[::4, ::4] + 1)


def test_a_frozen_record_can_be_zoomed_long_after():
    reducer = Reducer()
    reducer.crops = (WHOLE,)
    for record in range(3):
        offer(reducer, record)
    reducer.crops = (Crop(0, record=1),)
    for record in range(3, 20):
        offer(reducer, record)
    reducer.crops = (Crop(0, first=(7, 7), end=(9, 9), record=1),)
    repeat = offer(reducer, 20)[0]
    assert repeat.is_repeat and np.array_equal(repeat.details[0].values, IMAGE[7:9, 7:9] + 1)


def test_a_large_block_costs_only_a_few_copies_and_the_last_of_a_burst_is_shown(run):
    setup = run(records=1, record_size="4KiB", rate="max").history.setup
    sink = PreviewSink(setup, Provenance())
    for at in range(20):
        block = Block(256 * at, 256, 0, 1, data=np.zeros(256 * 4096, np.uint8))
        sink.put(ResultBlock(block, [np.zeros((256, setup.result_bytes), np.uint8)]))
        assert len(sink.add_to(Report()).previews) <= 4
    sink.close(Totals())
    assert [one.record for one in sink.add_to(Report()).previews] == [20 * 256 - 1]


@pytest.mark.parametrize("batch", [1, "auto"])
def test_no_preview_mixes_two_records_and_the_last_comes_whole(start, tmp_path, batch):
    np.save(tmp_path / "a.npy", np.arange(7, dtype=np.uint16)[:, None, None] + np.zeros((512, 512), np.uint16))
    session, previews = (
        start(source=tmp_path / "a.npy", loop=True, workload="camera", rate="max", records=300, batch=batch),
        [],
    )
    session.add_tap(lambda message: previews.extend(getattr(message, "previews", ())))
    session.send(Viewports((Viewport((WHOLE,)),)))
    session.wait()
    assert all((tile.values == one.record % 7).all() for one in previews for tile in (*one.overviews, *one.details))
    latest = session.history.signal.snapshot().latest
    assert (latest.record, latest.details[0].values.shape) == (299, (512, 512))


def test_records_from_before_a_retuning_are_not_previewed_after_it(run):
    radio = {"source": "sim:radio", "workload": "radio", "records": 1}
    before, after = (run(param=f"tune_khz={khz}", **radio).history.setup for khz in (300, 550))
    sink = PreviewSink(before, Provenance())

    def put(record):
        block = Block(record, 1, 0, 1, data=np.zeros(before.record_bytes, np.uint8))
        sink.put(ResultBlock(block, [np.zeros((1, one.nbytes), np.uint8) for one in before.plan.results]))

    put(0)
    sink.change(after)
    put(1)
    assert sink.add_to(Report()).previews == ()
    sink.hear(ResultsChanged(3, "param is tune_khz=550"))
    put(2)
    put(3)
    assert [one.record for one in sink.add_to(Report()).previews] == [3]
