"""Histories of a perfectly steady pipeline, made without a device."""

import numpy as np

from qmon.analysis.history.history import History
from qmon.model.counts import Ledger
from qmon.model.messages import DeviceInfo, Report, Setup, Started, Totals
from qmon.model.samples import SampleFormat
from qmon.model.settings import Settings
from qmon.model.source_kinds import SourceInfo
from qmon.model.trace import COMMAND, FILL, LOSS, Outcome, Stage
from qmon.workloads.file import load_workload
from qmon.workloads.planner import make_plan

PERIOD_NS = 1_000_000
STAGES = (Stage("upload", "upload"), Stage("busy", "kernel", (0,)), Stage("download", "download", (1,)))


class Steady:
    """Each stage takes a tenth, a fifth and a tenth of the period, and records alternate between two queues."""

    def __init__(self, period_ns=PERIOD_NS, **history_options):
        settings = Settings(workload="busy", rate=1e9 / period_ns, buffers=4)
        plan = make_plan(load_workload("busy"), settings, SourceInfo("SIMULATED", "", SampleFormat(), None), 32768, {})
        device = DeviceInfo(0, "Imagined <b>card</b>", "GPU", "None", "1", 8, 1 << 30, 1 << 28)
        source = SourceInfo("SIMULATED", "simulated digitiser", SampleFormat(), None)
        self.setup = Setup(settings, device, source, plan, STAGES, 0, 65536, settings.rate, "drop", 1 << 20, 1 << 20)
        self.history, self._period_ns = History(**history_options), period_ns
        self.history.add(Started(self.setup, 1.7e9))

    def run(self, records, lost=(), latency=0.45):
        """`latency` is in periods."""
        period_ns, before = self._period_ns, self.history.totals
        numbers = before.ledger.produced + np.arange(records)
        lost = np.array(lost, np.int64)
        good = numbers[~np.isin(numbers, lost)]
        fills, commands, losses = (
            np.zeros(len(good), FILL),
            np.zeros((len(good), 3), COMMAND),
            np.zeros(len(lost), LOSS),
        )
        fills["record"], fills["count"], fills["buffer"], fills["deadline"] = good, 1, good % 4, 3 * period_ns
        fills["start"], fills["complete"] = good * period_ns, (good + 1) * period_ns
        fills["end"] = fills["complete"] + round(latency * period_ns)
        commands["record"], commands["buffer"], commands["queue"] = good[:, None], good[:, None] % 4, good[:, None] % 2
        commands["stage"], commands["bytes"] = range(3), (65536, 0, 65536)
        for name, tenths in {
            "call_start": 0,
            "call_end": 0.01,
            "queued": 0,
            "submitted": 0,
            "start": (0, 1, 3),
            "end": (1, 3, 4),
        }.items():
            commands[name] = fills["complete"][:, None] + np.array(tenths) * period_ns // 10
        losses["record"], losses["count"], losses["outcome"], losses["holder"] = lost, 1, Outcome.DROPPED, lost - 4
        losses["start"], losses["end"] = lost * period_ns, (lost + 1) * period_ns
        now_ns, ledger = (int(numbers[-1]) + 1) * period_ns + period_ns // 2, before.ledger
        totals = Totals(
            Ledger(ledger.produced + records, ledger.processed + len(good), ledger.dropped + len(lost)),
            before.latency_ns.copy(), before.deadline_used.copy(), before.commands + commands.size, frozenset((0, 1)),
            produced_at_ns=now_ns - period_ns // 2, processed_at_ns=now_ns - period_ns // 2,
        )  # fmt: skip
        totals.latency_ns.add(np.array([latency * period_ns]), np.array([len(good)]))
        totals.deadline_used.add(np.array([latency / 3]), np.array([len(good)]))
        report = Report(
            self.history.now_ns, now_ns, now_ns, totals, 2, commands=commands.ravel(), fills=fills, losses=losses
        )
        self.history.add(report)
        return self.history
