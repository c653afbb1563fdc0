"""Settings that run code. Only whoever starts a station can give them, and a file's need the user's consent."""

from qmon.model.settings import Settings
from qmon.model.sources.source import runs_code

_OF_THE_STATION = ("name", "engine", "on_alarm")


def code_in(settings: Settings) -> dict[str, str]:
    """What these settings would run, by the name of the option."""
    code = {}
    if runs_code(settings.source):
        code["source"] = f"{settings.source} {settings.text('source_options')}".strip()
    if settings.on_alarm:
        code["on_alarm"] = settings.on_alarm
    return code


def fixed_options(present: Settings, wanted: Settings) -> set[str]:
    """The options that only another station could change from the one to the other."""
    fixed = _OF_THE_STATION + (("source", "source_options") if runs_code(wanted.source) else ())
    return set(wanted.differences(present)).intersection(fixed)
