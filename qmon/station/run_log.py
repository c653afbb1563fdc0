"""What the diagnostic log says of a run: its options, device, notices and ending."""

import re
from collections.abc import Iterator

from qmon.model import diagnostic_log
from qmon.model.losses import count_losses
from qmon.model.messages import Changed, Finished, Message, Notice, Report, Started, Totals
from qmon.model.settings import OPTIONS, Settings
from qmon.model.units import format_ns

_MAX_EVENTS = 200  # of one run, so that it cannot push everything else out of the log
_SECRET_OPTION = re.compile("pass|token|secret|key|auth", re.IGNORECASE)
_PROGRAM = re.compile(r'("[^"]*"|[^\s="]+)(\s+|$)')  # not a variable that is set before it, as in TOKEN=x


def keep_secrets(settings: Settings) -> None:
    """Commands often hold a token or a password, and so may a plug-in's options."""
    diagnostic_log.keep_secret(settings.on_alarm or "")
    if settings.source.startswith("cmd:"):
        command = settings.source.removeprefix("cmd:").strip()
        program = match[0] if (match := _PROGRAM.match(command)) else ""
        diagnostic_log.keep_secret(command.removeprefix(program), after=program)
    for name, value in settings.source_options:
        if _SECRET_OPTION.search(name):
            diagnostic_log.keep_secret(value, after=f"{name}=")


def _changes(before: Settings, after: Settings) -> str:
    return ", ".join(f"{OPTIONS[name].key}={after.text(name)}" for name in before.differences(after)) or "none"


def _counts(totals: Totals) -> Iterator[str]:
    yield str(totals.ledger)
    if losses := [f"{kind}={count}" for kind, count in count_losses(totals).items() if count]:
        yield f"Losses: {', '.join(losses)}"
    if totals.held_ns:
        yield f"The source was held for {format_ns(totals.held_ns)}."


class RunLog:
    """A tap on a session's messages. It never waits for the disk. The operator's notes are left out."""

    def __init__(self, settings: Settings) -> None:
        keep_secrets(settings)
        self._settings = settings.shareable()
        self._totals: Totals | None = None
        self._events = 0
        options = _changes(Settings(), self._settings)
        diagnostic_log.write_soon(f"A run begins, in {diagnostic_log.versions()}\nOptions: {options}")

    def see(self, message: Message) -> None:
        match message:
            case Report():
                self._totals = message.totals
            case Started(setup):
                self._settings = setup.settings
                device = setup.device
                self._event(
                    f"Acquiring from {setup.source.name} on {device.name} ({device.kind}), {device.driver_name}"
                )
            case Changed(_, setup):
                self._event(f"Changed: {_changes(self._settings, setup.settings)}")
                self._settings = setup.settings
            case Notice(text):
                self._event(text)
            case Finished():
                lines = [f"The run ended: {message.ended}"]
                if self._totals:
                    lines += _counts(self._totals)
                if message.error:
                    lines.append(str(message.error))
                diagnostic_log.write_soon("\n".join(lines))

    def _event(self, text: str) -> None:
        self._events += 1
        if self._events <= _MAX_EVENTS:
            diagnostic_log.write_soon(text)
        if self._events == _MAX_EVENTS:
            diagnostic_log.write_soon("This run's later notices and changes are left out.")
