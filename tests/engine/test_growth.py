"""When the intake of a stream that declares no rate grows."""

from types import SimpleNamespace

import pytest

from qmon.acquisition.arena import Arena
from qmon.acquisition.buffers import Ring
from qmon.acquisition.live import Intake, LiveInstrument
from qmon.engine.growth import Growth
from qmon.model.counts import Ledger
from qmon.model.messages import Report, Totals
from qmon.model.settings import Settings

REPORT_NS, RECORDS = 33_000_000, 330


@pytest.mark.parametrize(
    ("share", "lost", "grows"),
    [
        pytest.param(lambda at: 0.1, lambda at: 0, True, id="calm"),
        pytest.param(lambda at: 0.6 + 0.1 * (at % 3), lambda at: 50, True, id="backlog from the start"),
        pytest.param(lambda at: 0.5 + at / 200, lambda at: 0, False, id="filling"),
        pytest.param(lambda at: 1.0, lambda at: 50 * at, False, id="overloaded"),
    ],
)
def test_the_intake_grows_unless_the_pipeline_is_overloaded(share, lost, grows):
    instrument = LiveInstrument(Ring(1), 1, "drop", Intake(Arena([], 1, 1), is_own=True), None)
    growth = Growth(SimpleNamespace(instrument=instrument))
    setup = SimpleNamespace(resolved=Settings(buffers=16), can_grow=True, buffers=16, rate=None, policy="drop")
    reasons = []
    for at in range(1, 60):
        instrument.pace.see(at * RECORDS, at * REPORT_NS, None)
        report = Report(time_ns=at * REPORT_NS, totals=Totals(Ledger(dropped=lost(at))), intake_share=share(at))
        reasons.append(growth.review(report, setup))
    assert [reason for reason in reasons if reason] == ["The stream delivers 10,000 records/s."] * grows
