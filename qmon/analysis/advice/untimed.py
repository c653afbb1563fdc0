"""Advice for a driver whose timestamps cannot be trusted. It uses only host times, and predicts nothing."""

from qmon.analysis.advice.advice import Advice, Assessment
from qmon.analysis.events import UNKNOWN_CAUSE, cause_sentence
from qmon.analysis.history.history import History
from qmon.analysis.history.intervals import Track
from qmon.model.messages import Setup
from qmon.model.trace import Activity, Rows
from qmon.model.units import format_ns

UNTIMED = "This driver's timestamps cannot be trusted, so qmon cannot tell which stage was slow."

_LEAST_SHARE = 0.8  # of the deadline before an overrun. A smaller share leaves the device as a possible cause.
# For each host activity that can explain an overrun by itself: the cause, the bottleneck, a description and the action.
_HOST_CAUSES = {
    Activity.STALL: ("stall", "host", "host stall", "Use more buffers, or close other programs"),
    Activity.WORK: ("host", "host", "host work", "Cut host work"),
    Activity.OUTPUT: ("output", "output", "waiting for the output", "Write less data, or use faster storage"),
}


def assess_untimed(history: History, setup: Setup, losses: Rows) -> Assessment:
    """Blames the host only if one of its activities filled most of the deadline that the largest loss missed."""
    deadline_ns = round(max(setup.deadline_at(history.period_ns), history.period_ns))
    end_ns = int(losses["start"][losses["count"].argmax()])
    spans = history.detail.spans.between(end_ns - deadline_ns, end_ns)
    for activity, (cause, bottleneck, description, action) in _HOST_CAUSES.items():
        spent_ns = int(Track.of(spans[spans["activity"] == activity]).covered(end_ns - deadline_ns, end_ns))
        if spent_ns > _LEAST_SHARE * deadline_ns:
            evidence = (
                f"{description.capitalize()} took {format_ns(spent_ns)} of the {format_ns(deadline_ns)} "
                "before the overrun."
            )
            advice = Advice(cause, bottleneck, evidence, action, {}, "")
            return Assessment(
                bottleneck, (advice,), outlook=f"{cause_sentence(description)} {evidence}", cause=description
            )
    return Assessment(outlook=f"{cause_sentence(UNKNOWN_CAUSE)} {UNTIMED}", cause=UNKNOWN_CAUSE)
