"""The commands for running stations, such as `qmon list` and `qmon stop`, and the remote end of an ssh link."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Annotated, Any

import typer

from qmon.analysis.status import State
from qmon.analysis.summary_text import summary_rows
from qmon.cli.options import Json
from qmon.cli.output import exit_after_run, print_json, print_rows, print_summary, say
from qmon.client import ssh
from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.client.survey import Sighting, survey
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import RunRequest
from qmon.model.processing import CAPTURED_RECORDS, MAX_CAPTURED_RECORDS, CaptureTable, ResetState
from qmon.model.settings import OPTIONS, count, find_option, parse_as
from qmon.model.units import format_byte_rate, format_ns
from qmon.station.link import protocol

_QUIET_WAIT_S = 1
_QUIET_ANSWER_S = 2
Name = Annotated[str, typer.Argument(metavar="NAME", help="A station from qmon list, or HOST:NAME over ssh.")]


def _await_slow_answer(station: StationClient, answers: list[protocol.Answer], reason: str) -> protocol.Answer:
    tell_s = time.monotonic() + _QUIET_ANSWER_S
    station.wait_until(lambda: answers or time.monotonic() > tell_s)
    if not answers:
        say(f"Waiting for {station.address}, which {reason}. Ctrl-C does not cancel this.")
    return station.await_answer(answers)


def _as_json(one: Sighting) -> dict[str, Any]:
    state, glance = one.state, one.glance
    return {
        "name": one.name,
        "state": one.status.state,
        "reason": one.status.reason,
        "pid": state and state.pid,
        "source": glance and glance.title,
        "device": glance and glance.device and glance.device.name,
        "duration_s": glance and glance.duration_s,
        "bytes_per_s": one.status.bytes_per_s,
        "headroom": one.status.headroom,
        "lost": one.status.lost,
        "windows": state and state.windows,
    }


def _in_a_line(one: Sighting) -> str:
    status, glance = one.status, one.glance
    parts = [
        status.state,
        glance and glance.title,
        glance and format_ns(glance.duration_s * 1e9),
        status.bytes_per_s is not None and format_byte_rate(status.bytes_per_s),
        status.headroom is not None and f"headroom {status.headroom:.0%}",
        status.lost is not None and f"lost {status.lost:,}",
        status.reason,
    ]
    return "  ".join(part for part in parts if part)


def list_stations(as_json: Json = False) -> None:
    """List your running stations."""
    found = survey()
    if as_json:
        print_json({"stations": [_as_json(one) for one in found]})
    elif found:
        print_rows((one.name, _in_a_line(one)) for one in found)
    else:
        say("No station is running.")


def status(name: Name, as_json: Json = False) -> None:
    """Print a station's summary so far."""
    with closing(StationClient.connect(Address.parse(name), "summary")) as station:
        state = station.await_state()
    now = station.glance.status
    if as_json:
        print_json({"name": state.name, "state": now.state, "reason": now.reason, **station.summary()})
    else:
        rows = [
            ("State", f"{now.state}  {now.reason}".strip()),
            ("Recording", state.recording),
            ("Output", state.settings.output),
        ]
        print_rows([*((label, text) for label, text in rows if text), *summary_rows(station.summary())])


def _pairs(texts: list[str]) -> Iterator[tuple[str, str]]:
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise BadInput(f"{text[:60]!r} has no value. Write KEY=VALUE, as in buffers=64.")
        yield find_option(key).name, value


def await_start(station: StationClient, what: str) -> None:
    """A run can wait hours for its source. Nothing is sent until the run starts, so Ctrl-C can cancel."""
    tell_s = time.monotonic() + _QUIET_WAIT_S

    def has_started() -> bool:
        return station.glance.status.state != State.STARTING

    station.wait_until(lambda: has_started() or time.monotonic() > tell_s)
    if not has_started():
        say(f"{station.glance.status.reason} The {what} is sent once {station.address} has started. Ctrl-C cancels it.")
        station.wait_until(has_started)


def set_options(
    name: Name,
    changes: Annotated[list[str], typer.Argument(metavar="KEY=VALUE", help="qmon run options, such as buffers=64.")],
    as_json: Json = False,
) -> None:
    """Change a station's settings, and wait until they are applied or refused."""
    pairs = list(_pairs(changes))
    with closing(StationClient.connect(Address.parse(name), "glance")) as station:
        await_start(station, "change")
        reason = "may first have to compile kernels or finish the records in its ring"
        answer = _await_slow_answer(station, station.send_options(pairs), reason)
    assert answer.settings
    if as_json:
        print_json({"settings": answer.settings.shareable().as_options(), "first_record": answer.first_record})
    else:
        print_rows((OPTIONS[key].key, answer.settings.text(key)) for key in sorted(dict(pairs)))


def acknowledge(name: Name, as_json: Json = False) -> None:
    """Clear a station's warning of a loss or a failure, so that a new loss shows. The counts are kept."""
    with closing(StationClient.connect(Address.parse(name), "glance")) as station:
        station.call(protocol.Acknowledge())
        state = station.await_state()
    now = station.glance.status
    if as_json:
        print_json({"name": state.name, "state": now.state, "reason": now.reason})
    else:
        print_rows([("State", f"{now.state}  {now.reason}".strip())])


def note(name: Name, text: Annotated[str, typer.Argument(metavar="TEXT", help="The note, in quotes.")]) -> None:
    """Add a note to a station's events and recording, at the present time."""
    command = protocol.note(text)
    with closing(StationClient.connect(Address.parse(name))) as station:
        say(station.call(command).text)


def reset(name: Name, as_json: Json = False) -> None:
    """Make a station's averages and filters begin again."""
    _request(name, ResetState(), "The state was reset", as_json)


def capture(
    name: Name,
    table: Annotated[str, typer.Argument(metavar="TABLE", help="A table of the workload, such as dark or gain.")],
    records: Annotated[str, typer.Option(metavar="N", help="How many records to average.")] = str(CAPTURED_RECORDS),
    as_json: Json = False,
) -> None:
    """Fill one of a station's tables with the mean of its next records, as for a dark frame."""
    request = CaptureTable(table, parse_as(count(1, MAX_CAPTURED_RECORDS), "records", records))
    _request(name, request, f"The table {table} is in use", as_json)


def _request(name: str, request: RunRequest, outcome: str, as_json: bool) -> None:
    with closing(StationClient.connect(Address.parse(name), "glance")) as station:
        await_start(station, "request")
        first_record = station.call(request).first_record
    if as_json:
        print_json({"first_record": first_record})
    else:
        say(f"{outcome} from record {first_record:,} on.")


def stop(name: Name, as_json: Json = False) -> None:
    """Stop a station after it has processed the records in its ring, and print its final summary."""
    with closing(StationClient.connect(Address.parse(name), "summary")) as station:
        answers: list[protocol.Answer] = []
        station.ask(protocol.EndStation(), answers.append)
        _await_slow_answer(station, answers, "first processes every record that it has received, and closes its files")
    summary = station.summary()
    print_summary(summary, as_json)
    exit_after_run(summary, Failure(summary["error"]) if summary["error"] else None)


def relay(name: str) -> None:
    ssh.relay(name)
