from dataclasses import replace

import pytest

from qmon.analysis.history.history import History
from qmon.analysis.status import State, Status, status
from qmon.gui.panels.status_strip import StatusStrip
from qmon.gui.parts.theme import load_theme
from tests.steady import Steady


@pytest.mark.parametrize(
    ("lost", "shown"), [(0, ("50", "packets lost upstream")), (3, ("3", "records lost, 50 packets upstream"))]
)
def test_the_large_figure_is_not_zero_after_a_loss_upstream(qtbot, lost, shown):
    qtbot.addWidget(strip := StatusStrip())
    strip.show_status(Status(State.DATA_LOST, "", lost=lost, lost_upstream=50), History(), load_theme("dark"), None)
    assert (strip.values["records lost"].text(), strip._captions["records lost"].text()) == shown


def test_losing_now_looks_different_from_lost_earlier(qtbot):
    qtbot.addWidget(strip := StatusStrip())
    theme = load_theme("dark")
    looks = []
    for is_losing in (True, False):
        strip.show_status(Status(State.OVERRUN, "", lost=3, is_losing=is_losing), History(), theme, None)
        looks.append((strip.state.text(), strip.when.text(), strip.badge.grab().toImage().pixelColor(6, 6).name()))
    assert looks == [("OVERRUN", "losing data now", theme.overrun), ("OVERRUN", "earlier, not now", theme.base)]


@pytest.mark.parametrize("state", State)
def test_every_state_fits_its_badge(qtbot, state):
    qtbot.addWidget(strip := StatusStrip())
    strip.show_status(Status(state, ""), History(), load_theme("dark"), None)
    strip.grab()
    assert strip.state.fitting_text() == state


def test_a_cameras_rate_is_in_frames(qtbot):
    qtbot.addWidget(strip := StatusStrip())
    steady = Steady()
    steady.history.setups[0] = (
        0,
        replace(steady.setup, source=replace(steady.setup.source, kind="LIVE", shape=(48, 64))),
    )
    strip.show_status(Status(State.KEEPING_UP, "", input_per_s=20), steady.history, load_theme("dark"), None)
    assert strip.reason.text() == "Measured input: 20 frames/s of 48 × 64 pixels."


@pytest.mark.parametrize(
    ("changing_s", "lost", "state"), [(0.1, (), "KEEPING UP"), (6, (), "CHANGING"), (6, [5], "OVERRUN")]
)
def test_a_slow_change_is_not_keeping_up_and_hides_no_loss(changing_s, lost, state):
    history = Steady().run(1000, lost)
    history.report = replace(history.report, changing_ns=round(changing_s * 1e9)).without_detail()
    assert status(history).state == state
