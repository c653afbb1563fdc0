"""A long recording, made in a few seconds: trends for all of it, and detail for its end and for each overrun."""

from dataclasses import replace

import numpy as np

from qmon.analysis.history.episodes import Episodes
from qmon.model.counts import Ledger
from qmon.model.endings import Ending
from qmon.model.messages import Finished, Report, Started, Totals
from qmon.model.timing.stage_times import StageTimes
from qmon.model.timing.ticks import MAX_TICKS, TICK
from qmon.model.trace import COMMAND, FILL, LOSS, NONE, SPAN, Activity, Outcome, join
from qmon.station.recorder import Findings
from qmon.storage.recording.writer import RecordingWriter

PERIOD_NS = 10_000_000
BUFFERS = 4
AROUND = 50  # records before and after an overrun


def _detail(records, random):
    """Three commands, a fill and a host span for each record."""
    complete_ns = (records + 1) * PERIOD_NS
    edges_ns = complete_ns[:, None] + random.integers(50_000, 900_000, (len(records), 4)).cumsum(axis=1)
    commands = np.zeros((len(records), 3), COMMAND)
    commands["record"] = records[:, None]
    commands["buffer"] = records[:, None] % BUFFERS
    commands["queue"] = records[:, None] % 2
    commands["stage"] = range(3)
    commands["bytes"] = (65536, 0, 65536)
    for delay, name in enumerate(("call_start", "queued", "call_end", "submitted")):
        commands[name] = complete_ns[:, None] + 9000 * np.arange(3) + random.integers(0, 999, commands.shape)
        commands[name] += 1000 * delay
    commands["start"] = edges_ns[:, :3]
    commands["end"] = edges_ns[:, 1:]
    fills = np.zeros(len(records), FILL)
    spans = np.full(len(records), NONE, SPAN)
    for rows in (fills, spans):
        rows["record"] = records
        rows["buffer"] = records % BUFFERS
        rows["end"] = edges_ns[:, 3] + 40_000
    fills["count"] = 1
    fills["start"] = complete_ns - PERIOD_NS
    fills["complete"] = complete_ns
    fills["deadline"] = (BUFFERS - 1) * PERIOD_NS
    spans["activity"] = Activity.TAKE
    spans["start"] = edges_ns[:, 3] + 5000
    return {"commands": commands.ravel(), "fills": fills, "spans": spans}


def _ticks(records, losses, random):
    ticks = np.zeros(min(MAX_TICKS, records // 20), TICK)
    ticks["produced"] = np.linspace(0, records, len(ticks))
    ticks["lost"] = np.searchsorted(losses["record"], ticks["produced"])
    ticks["processed"] = ticks["produced"] - ticks["lost"]
    for name in ("time", "produced_at", "processed_at"):
        ticks[name] = ticks["produced"] * PERIOD_NS
    ticks["deadline"] = (BUFFERS - 1) * PERIOD_NS
    ticks["buffers"] = BUFFERS
    ticks["latency"] = random.integers(2e6, 4e6, len(ticks))
    ticks["occupied"] = 1
    return ticks


def _losses(records):
    losses = np.zeros(len(records), LOSS)
    losses["record"] = records
    losses["count"] = 1
    losses["holder"] = records - BUFFERS
    losses["outcome"] = Outcome.DROPPED
    losses["start"] = records * PERIOD_NS
    losses["end"] = losses["start"] + PERIOD_NS
    return losses


def write_night(path, hours, detailed_records, overruns):
    """Also writes the same rows as plain arrays, in an .npz file of the same name."""
    from tests.steady import Steady

    random = np.random.default_rng(1)
    records = round(hours * 3600e9 / PERIOD_NS)
    last_stretch = records - detailed_records + 2 * AROUND * overruns
    losses = _losses(np.linspace(0, last_stretch, overruns + 2, dtype=np.int64)[1:-1])
    ticks = _ticks(records, losses, random)
    ledger = Ledger(records, records - overruns, overruns)
    end_ns = records * PERIOD_NS
    totals = Totals(
        ledger,
        commands=3 * ledger.processed,
        produced_at_ns=end_ns,
        processed_at_ns=end_ns,
        stage_times=StageTimes((ledger.processed,) * 3, (475_000 * ledger.processed,) * 3),
    )
    writer = RecordingWriter(path, 1 << 40)
    writer.add_event(Started(Steady(PERIOD_NS).setup, 1.7e9))
    writer.add_course(ticks, losses)
    stretches = [(lost - AROUND, lost + AROUND) for lost in losses["record"].tolist()]
    reports = []
    for first, last in [*stretches, (last_stretch, records)]:
        numbers = np.setdiff1d(np.arange(first, last), losses["record"], assume_unique=True)
        report = Report(first * PERIOD_NS, last * PERIOD_NS, last * PERIOD_NS, totals, **_detail(numbers, random))
        reports.append(replace(report, losses=losses[(first <= losses["record"]) & (losses["record"] < last)]))
        writer.add_detail(reports[-1])
    episodes = Episodes()
    episodes.add(losses, PERIOD_NS)
    writer.put("findings", Findings(end_ns, episodes=tuple(episodes.all)))
    writer.add_event(Finished(Ending.DURATION))
    writer.close()
    tables = {name: join([getattr(one, name) for one in reports]) for name in ("commands", "fills", "spans")}
    np.savez(path.with_suffix(".npz"), ticks=ticks, losses=losses, **tables)
