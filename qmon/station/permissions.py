"""What a client may set. Settings that run code are given only when a station starts, and in a file need consent."""

from pathlib import Path

from qmon.model.errors import BadInput
from qmon.model.settings import LIVE_OPTIONS, OPTIONS, TRIGGER_OPTIONS, Settings
from qmon.model.source_kinds import runs_code
from qmon.workloads.file import python_files

Files = frozenset[Path]

_FIXED_AT_START = ("name", "engine", "on_alarm")


def code_in(settings: Settings) -> dict[str, str]:
    """The code that these settings would run, keyed by option name."""
    code = {}
    if runs_code(settings.source):
        code["source"] = f"{settings.source} {settings.text('source_options')}".strip()
    if files := python_files(settings.workload):
        code["workload"] = ", ".join(sorted(map(str, files)))
    if settings.on_alarm:
        code["on_alarm"] = settings.on_alarm
    return code


def fixed_options(present: Settings, wanted: Settings, python: Files | None = None) -> set[str]:
    """The options that differ between the two settings and can be changed only by starting a new station.

    `python` holds the files that the station may run as host stages. By default they are the present workload's.
    """
    if python_files(wanted.workload) - (python_files(present.workload) if python is None else python):
        return {"workload"}
    fixed = _FIXED_AT_START + (("source", "source_options") if runs_code(wanted.source) else ())
    return set(wanted.differences(present)).intersection(fixed)


def needs_new_run(names: set[str]) -> set[str]:
    return names - LIVE_OPTIONS - set(TRIGGER_OPTIONS)


def _keys(names: set[str]) -> str:
    return " and ".join(sorted(OPTIONS[name].key for name in names))


def check_next_run(present: Settings, wanted: Settings, python: Files) -> None:
    """Holds a client's values to the same limits as typed ones. Raises BadInput."""
    for name in wanted.differences(Settings()):
        option = OPTIONS[name]
        value = getattr(wanted, name)
        try:
            option.parse(option.kind.show(value))
        except (TypeError, ValueError):
            raise BadInput(f"{option.key} cannot be {value!r:.60}. Give {option.kind.wanted}.") from None
    if others := python_files(wanted.workload) - python:
        raise BadInput(f"No client can make a station run another Python file, {min(others)}. Start another station.")
    if names := fixed_options(present, wanted, python):
        raise BadInput(f"No client can set {_keys(names)} to that on a station. Start another station with it.")


def check_change(present: Settings, wanted: Settings, python: Files) -> None:
    check_next_run(present, wanted, python)
    if names := needs_new_run(set(wanted.differences(present))):
        raise BadInput(f"{_keys(names)} cannot change during a run. Start another run with it.")
