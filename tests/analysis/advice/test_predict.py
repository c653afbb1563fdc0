from dataclasses import replace
from itertools import product

import pytest

from qmon.analysis.advice.predict import Predictor
from qmon.model.settings import MAX_RATE
from tests.analysis.constructed import US, Rig, Run, kernel

STAGED = Rig((("upload", 400), ("kernel", 1000), ("download", 200)))


@pytest.fixture(scope="module")
def measured():
    return Run(STAGED, rate=100, duration=0.5)


@pytest.mark.parametrize(
    ("changes", "buffer_us"),
    [
        ({"queues": 1}, 1600),
        ({"queues": 2}, 800),
        ({"queues": 3, "buffers": 16}, 600),  # the first queue has 6 of the 16
        ({"queues": 8}, 400),  # the upload engine
        ({"queues": 8, "buffers": 1}, 1600),
        ({"queues": 8, "buffers": 2}, 800),
        ({"queues": 3, "layout": "per-stage"}, 1000),
        ({"queues": 2, "layout": "out-of-order"}, 800),
        ({"queues": 8, "submit": "blocking"}, 1600),
        ({"host_time": 0.005}, 5000),
        ({"queues": 1, "batch": 4}, 3400),
        ({"queues": 16, "buffers": 1024}, 400),
    ],
)
def test_throughput_follows_the_tightest_limit(measured, changes, buffer_us):
    prediction = measured.predict(rate=MAX_RATE, **changes)
    assert prediction.records_per_s == pytest.approx(changes.get("batch", 1) * 1e6 / buffer_us, 0.01)
    assert (prediction.loss, prediction.headroom) == (0, None)


def test_headroom_and_latency_of_a_rate_that_holds(measured):
    prediction = measured.predict(rate=250, buffers=2)
    assert (prediction.records_per_s, prediction.loss) == (250, 0)
    assert (prediction.headroom, prediction.latency_p99_ns) == pytest.approx((0.6, 1600 * US))


def test_latency_includes_the_wait_for_the_batch(measured):
    assert measured.predict(rate=100, batch=4).latency_p99_ns == pytest.approx((30_000 + 3400) * US, 0.001)


@pytest.mark.parametrize(
    ("changes", "loss"),
    [
        ({"rate": 100, "buffers": 1}, 1 / 2),
        ({"rate": 100, "buffers": 1, "fill": 0.5}, 0),
        ({"rate": 1000, "buffers": 2}, 1 / 3),
        ({"rate": 2500, "buffers": 1024}, 1 / 2),
        ({"rate": 0.001, "batch": 65536}, 0),
        ({"rate": 1e8, "buffers": 1}, 1),
    ],
)
def test_loss_follows_the_ring_rule(measured, changes, loss):
    assert measured.predict(**changes).loss == pytest.approx(loss, abs=0.01)


@pytest.mark.parametrize(("burst", "buffers"), [(20, 4), (20, 20), (400, 100), (400, 300)])
def test_bursts_are_predicted_as_they_run(measured, burst, buffers):
    real = measured.again(rate=800, burst=burst, buffers=buffers, duration=1)
    predicted = measured.predict(rate=800, burst=burst, buffers=buffers)
    assert predicted.loss == pytest.approx(real.lost / 800, abs=0.03)
    assert (predicted.loss > 0) == (real.lost > 0)


def test_a_tail_costs_records_that_the_mean_would_not():
    run = Run(kernel(lambda record: 1000 if record % 10 else 15_000), rate=200, queues=1, duration=3)
    assert not run.lost
    assert run.predict(buffers=2).loss > 0.05
    assert run.predict(buffers=5).loss == 0
    assert run.predict(rate=MAX_RATE).records_per_s == pytest.approx(1e6 / 2400, 0.02)


def test_a_stall_costs_what_the_ring_cannot_cover():
    run = Run(kernel(1000, stalls=[(500_000, 300_000)]), rate=100, buffers=64)
    assert run.predict(buffers=11).loss == pytest.approx(0.1, abs=0.005)
    assert run.predict(buffers=64).loss == 0
    assert run.predictor().predict(replace(run.settings, buffers=11), 100, stalls=False).loss == 0


def test_a_grid_is_predicted_as_it_runs():
    first = Run(replace(STAGED, call=15, take=30, launch=20), rate="max", duration=0.3)
    predictor = first.predictor()
    for layout, queues, buffers, batch in product(("per-buffer", "per-stage"), (1, 3), (2, 9), (1, 4)):
        real = first.again(layout=layout, queues=queues, buffers=buffers, batch=batch)
        assert predictor.capacity(real.settings) == pytest.approx(real.records_per_s, 0.05)


def test_more_queues_do_not_overlap_a_stage_with_state(measured):
    profile = measured.predictor().profile
    upload, stateful, download = profile.setup.plan.steps
    plan = replace(profile.setup.plan, steps=(upload, replace(stateful, follows=(1,)), download))
    predictor = Predictor(replace(profile, setup=replace(profile.setup, plan=plan)), saturated=False)
    assert predictor.capacity(replace(measured.settings, queues=8)) == pytest.approx(1000, 0.01)
