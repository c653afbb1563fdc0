import itertools
import math
from dataclasses import replace

import pytest

from qmon.cli.experiments.tune import _heat_map
from qmon.experiments.job import Cancelled, Job
from qmon.experiments.trials import Trial, measure
from qmon.experiments.tune.cells import map_cells
from qmon.experiments.tune.search import Goal, Search, memory_of, place_of
from qmon.experiments.tune.tune import BUDGET_S, Tuning, tune
from qmon.model.errors import BadInput
from qmon.model.settings import MAX_RATE
from qmon.storage.settings_file import load_settings
from tests.analysis.constructed import Rig, Run


class Machine:
    """A modelled GPU with its own clock: 100 µs of host time per buffer, three equal stages, and a stall."""

    stage_s = 2e-6  # for a record

    def __init__(self, history, stall_s=0.004, rare_stall_s=0.0):
        self.history, self.stall_s, self.rare_stall_s, self.now_s = history, stall_s, rare_stall_s, 0.0

    def trial(self, settings):
        setup, batch, rate = self.history.setup, settings.batch, settings.rate
        plan = replace(setup.plan, buffers={"data": 65536 * batch}, steps=setup.plan.steps[:1] * 3)
        setup = replace(setup, settings=settings, rate=rate, plan=plan, ring_buffers=0)
        chain_s, length_s = 3 * (10e-6 + self.stage_s * batch), settings.duration or 1
        together = min(3, settings.queues, max(1, settings.buffers - 2))
        capacity = batch / max(100e-6, chain_s / together)
        if rate == MAX_RATE:
            return Trial(
                setup, None, length_s, round(capacity * length_s), 0, None, settings.buffers * batch / capacity
            )
        usual_s, deadline_s = chain_s + 100e-6, (settings.buffers - 1) * batch / rate
        longest_s = usual_s + max(self.stall_s, self.rare_stall_s * (length_s > 3))
        loss = max(1 - capacity / rate, 0.001 * (longest_s > deadline_s))
        return Trial(
            setup, None, length_s, round(rate * length_s * (1 - loss)), loss,
            max(0, 1 - usual_s / deadline_s) if deadline_s else 0, usual_s + (batch - 1) / rate, (usual_s, longest_s),
        )  # fmt: skip

    def run(self, settings, confirming):
        if settings.layout == "out-of-order":
            raise BadInput("The driver refuses out-of-order queues.")
        self.now_s += 0.15 + settings.duration + settings.buffers * settings.batch * self.stage_s  # with the draining
        return self.trial(settings)

    def search(self, rate, goal, **fixed):
        first = self.trial(replace(self.history.setup.resolved, rate=rate, **fixed))
        search = Search(first, goal, self.run, lambda: self.now_s, BUDGET_S)
        best = search.fastest() if rate == MAX_RATE else search.smallest_ring()
        assert self.now_s < 30
        self.now_s = 0.0
        return best

    def holding(self, rate, goal):
        grid = itertools.product((1, 2, 3, 4), range(1, 65), (1 << power for power in range(11)))
        base = replace(self.history.setup.resolved, rate=rate)
        trials = (self.trial(replace(base, queues=q, buffers=b, batch=n)) for q, b, n in grid)
        return [trial for trial in trials if not goal.missed_by(trial)]


@pytest.fixture
def machine(run):
    return Machine(run(records=1, workload="copy").history)


@pytest.mark.parametrize("goal", [Goal(), Goal(max_memory=8 << 20), Goal(max_latency_s=0.001)])
def test_the_fastest_is_within_5_percent_of_an_exhaustive_search(machine, goal):
    best = machine.search(MAX_RATE, goal)
    assert not goal.missed_by(best)
    assert best.records_per_s >= 0.95 * max(one.records_per_s for one in machine.holding(MAX_RATE, goal))


@pytest.mark.parametrize("rate", [20, 2000, 9000, 50_000, 300_000])
def test_the_ring_is_the_least_that_allows_for_a_stall_a_fifth_longer(machine, rate):
    best = machine.search(rate, Goal(least_memory=True))
    assert not Goal().missed_by(best)
    machine.stall_s *= 1.25
    assert memory_of(best) <= 1.05 * min(map(memory_of, machine.holding(rate, Goal())))


@pytest.mark.parametrize("rate", [100, 2000, 50_000])
def test_the_default_answer_outlasts_a_stall_that_no_trial_met(machine, rate):
    safe, least = (machine.search(rate, goal).settings for goal in (Goal(), Goal(least_memory=True)))
    machine.stall_s = 0.09
    assert not machine.trial(safe).loss and machine.trial(least).loss
    machine.stall_s = 0.004
    assert memory_of(machine.search(rate, Goal(max_memory=64 << 20))) <= 64 << 20


def test_only_least_memory_shortens_the_present_deadline(machine):
    goal = Goal(present_deadline_records=15)
    assert machine.search(20, goal).settings.buffers == 16
    assert machine.search(20, replace(goal, least_memory=True)).settings.buffers == 2
    assert memory_of(machine.search(20, replace(goal, max_memory=1 << 20))) <= 1 << 20


def stalled_probe(search, settings, probe=Search._probe):
    return min(1, probe(search, settings))


@pytest.mark.parametrize("stalled", [False, True])
def test_tune_keeps_the_given_ring(settings, monkeypatch, stalled):
    if stalled:  # no probe reached the rate
        monkeypatch.setattr(Search, "_probe", stalled_probe)
    given = settings(workload="copy", record_size="4KiB", rate=100, buffers=900)
    assert tune(given, Goal(locked=frozenset({"queues", "layout", "batch"})), Job(), 1).settings.buffers >= 900


def test_the_answer_survives_a_stall_that_only_another_trial_met(machine):
    run = machine.run

    def stall_once(settings, confirming):
        trial = run(settings, confirming)
        if trial.setup.paced and not stalled:
            stalled.append(settings.batch)
            return replace(trial, held_s=(trial.held_s[0], 0.2))
        return trial

    stalled, machine.run = [], stall_once
    best = machine.search(9000, Goal()).settings
    machine.stall_s = 0.2
    assert best.batch != stalled[0] and not machine.trial(best).loss


def test_the_ring_grows_if_the_confirming_run_leaves_no_room_for_a_stall(machine):
    run = machine.run

    def slow_when_confirming(settings, confirming):
        trial = run(settings, confirming)
        return replace(trial, held_s=(0.04, 0.04)) if confirming else trial

    machine.run = slow_when_confirming
    assert machine.search(100, Goal()).setup.deadline_ns >= 140e6


def test_without_predictions_each_measured_cell_keeps_its_column(monkeypatch):
    monkeypatch.setattr("qmon.experiments.tune.cells.predictor_for", lambda history, piece: None)
    answer, other = (Run(Rig(), rate=100, queues=q, buffers=b, duration=0.1) for q, b in ((2, 16), (3, 8)))
    run = measure(answer.history)
    cells = map_cells(answer.settings, run, Goal(), [measure(other.history)], Job())
    _, heading, two, three, _ = _heat_map(Tuning(True, answer.settings, "", cells, run, 2)).splitlines()
    assert heading.split()[-2:] == ["8", "16"] and two.split()[1] == three.split()[2] == "-"


def test_no_cell_is_predicted_to_hold_a_stall_that_overran_a_similar_trial():
    calm = Run(Rig(), rate=100, buffers=16, duration=1)
    stalled = Run(Rig(stalls=[(300_000, 100_000)]), rate=100, queues=3, buffers=6, duration=1)
    cells = map_cells(calm.settings, measure(calm.history), Goal(), [measure(stalled.history)], Job())
    assert [(cell.queues, cell.buffers) for cell in cells if cell.measured] == [(2, 16), (3, 6)]
    assert all(cell.loss and not cell.headroom for cell in cells if cell.buffers <= 8)
    assert all(cell.holds for cell in cells if cell.buffers >= 16)


@pytest.mark.parametrize(("rate", "buffers"), [(2000, 16), ("max", "auto")])
def test_what_is_automatic_stays_so(settings, rate, buffers):
    given = settings(workload="copy", record_size="4KiB", rate=rate, batch="auto", buffers=buffers)
    result = tune(given, Goal(locked=frozenset({"queues", "layout"})), Job(), 1).as_json()
    assert result["settings"]["batch"] == "auto" and "batch auto" in result["sentence"]
    assert result["settings"]["buffers"] == "auto" if buffers == "auto" else result["settings"]["buffers"] > 200


@pytest.mark.parametrize("rate", [2000, MAX_RATE])
def test_a_slow_device_is_spared_batches_that_gain_nothing(machine, rate):
    machine.stage_s = 0.005
    assert machine.search(rate, Goal()).records_per_s == pytest.approx(200, rel=0.02)


def test_a_failed_confirmation_grows_the_ring(machine):
    machine.rare_stall_s = 0.03
    best = machine.search(2000, Goal(least_memory=True))
    assert not best.loss
    assert 61 < best.settings.buffers < 80


def test_locked_settings_stay_and_the_batch_makes_up_for_them(machine):
    goal = Goal(locked=frozenset({"queues", "buffers", "layout"}))
    best = machine.search(2000, goal, queues=5, buffers=2, layout="per-stage")
    assert place_of(best.settings) == (5, 2, 16, "per-stage")
    assert not goal.missed_by(best)


@pytest.mark.parametrize(
    ("rate", "goal", "why"),
    [
        (1e6, Goal(), "lost"),
        (2000, Goal(max_memory=512 << 10), "lost"),
        (2000, Goal(max_latency_s=1e-5), "latency"),
        (2000, Goal(max_memory=1000), "lost"),
        (MAX_RATE, Goal(max_memory=1000), "above the limit"),
    ],
)
def test_an_impossible_goal_ends_in_time_with_a_reason(machine, rate, goal, why):
    assert why in goal.missed_by(machine.search(rate, goal))


def test_a_ring_that_only_hides_an_overload_does_not_hold(run):
    trial = measure(run(workload="copy", rate=200, host_time="15ms", buffers=1024, records=30).history)
    assert (trial.loss, trial.filling) == (0, True)
    assert Goal(margin=0).missed_by(trial) == "the backlog kept growing"


def test_the_command_confirms_and_saves(qmon, tmp_path):
    options = ["--workload", "copy", "--source", "-", "--record-size", 4096, "--sample-rate", 20480, "--buffers", 500]
    done = qmon(
        "tune", *options, "--lock", "buffers,batch", "--budget", 2, "--margin", "10%", "--save", "a.toml", "--json"
    )
    result, saved = done.json, load_settings(tmp_path / "a.toml")
    assert (done.returncode, result["holds"]) == (0, True)
    assert result["settings"] == dict(zip(("queues", "buffers", "batch", "layout"), place_of(saved), strict=True))
    assert (saved.source, saved.buffers, saved.duration, saved.rate) == ("-", 500, None, None)
    assert "holds 10" in result["sentence"]
    assert "simulator" in result["sentence"]
    ruled_out, records = result["confirmation"]["loss_ruled_out"], result["confirmation"]["records"]
    assert math.pow(1 - ruled_out, records) == pytest.approx(0.05)
    assert [cell["queues"] for cell in result["cells"] if cell["measured"]] == [saved.queues]
    assert len(result["cells"]) == 6


def test_nothing_holds_and_nothing_is_saved(qmon, tmp_path):
    done = qmon(
        "tune", "--workload", "copy", "--host-time", "5ms", "--rate", 1000, "--lock", "batch", "--lock", "layout",
        "--record-size", "4KiB", "--budget", 1, "--save", "a.toml",
    )  # fmt: skip
    text = " ".join(done.stdout.split())
    assert done.returncode == 0
    assert "the highest throughput was" in text
    assert "unlock batch" in text
    assert "[loss!]" in text
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "goal", "words"),
    [
        ({"source": "-"}, Goal(), "sample-rate"),
        ({}, Goal(locked=frozenset({"bufers"})), "Did you mean buffers"),
        ({}, Goal(margin=1), "margin"),
    ],
)
def test_bad_goals_are_refused_at_once(settings, options, goal, words):
    with pytest.raises(BadInput, match=words):
        tune(settings(**options), goal, Job())


def test_cancelling(settings):
    steps, given = [], settings(workload="copy", record_size="4KiB")
    with pytest.raises(Cancelled):
        tune(given, Goal(), Job(lambda share, text: steps.append(text), lambda: len(steps) > 1))
    assert len(steps) == 2
