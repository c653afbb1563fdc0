import numpy as np

from qmon.analysis.history.history import History
from qmon.ipc.mailbox import Mailbox
from qmon.model.counts import Ledger
from qmon.model.messages import Notice, Report, Totals
from qmon.model.trace import COMMAND, LOSS, to_rows


def test_a_slow_reader_loses_detail_but_no_count_overrun_or_notice():
    mailbox, history = Mailbox(max_bytes=300_000), History()
    for turn in range(1, 501):
        losses, totals = (
            to_rows([turn, 2, 0, 0, 1, turn * 100, turn * 100], LOSS),
            Totals(Ledger(2 * turn, dropped=2 * turn)),
        )
        mailbox.put(
            Report(turn * 100 - 100, turn * 100, totals=totals, commands=np.zeros(1000, COMMAND), losses=losses)
        )
        if turn == 250:
            mailbox.put(Notice("in between"))
    messages = list(iter(mailbox.get, None))
    for message in messages:
        history.add(message)
    assert len(messages) < 10
    assert history.totals.ledger.dropped == history.episodes.marks["count"].sum() == 1000
    assert [entry.text for entry in history.log] == ["in between"]
    assert (history.detail.missing.starts.tolist(), history.detail.missing.ends.tolist()) == ([300], [50_000])
