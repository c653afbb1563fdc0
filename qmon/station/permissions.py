"""Settings that run code. They can be given only when a station starts, and in a file they need the user's consent."""

from qmon.model.settings import Settings
from qmon.model.source_kinds import runs_code

_FIXED_AT_START = ("name", "engine", "on_alarm")


def code_in(settings: Settings) -> dict[str, str]:
    """The code that these settings would run, keyed by option name."""
    code = {}
    if runs_code(settings.source):
        code["source"] = f"{settings.source} {settings.text('source_options')}".strip()
    if settings.on_alarm:
        code["on_alarm"] = settings.on_alarm
    return code


def fixed_options(present: Settings, wanted: Settings) -> set[str]:
    """The options that differ between the two settings and can be changed only by starting a new station."""
    fixed = _FIXED_AT_START + (("source", "source_options") if runs_code(wanted.source) else ())
    return set(wanted.differences(present)).intersection(fixed)
