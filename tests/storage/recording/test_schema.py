"""The schema keeps up with the live classes, and no change to those reaches a file unseen."""

import inspect
import tomllib
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar, get_args

import msgspec
import numpy as np
import pytest
from typing_extensions import TypeAliasType

from qmon.client.views.opening import open_trace
from qmon.model import codec
from qmon.model.counts import PacketCounts
from qmon.model.endings import Ending
from qmon.model.errors import BadInput
from qmon.model.messages import Finished, Note, Report, Started, Totals
from qmon.model.results.preview import Preview
from qmon.model.settings import OPTIONS, Settings
from qmon.model.trace import LOSS, Activity, Outcome
from qmon.station.recorder import Findings
from qmon.storage.recording import format as form
from qmon.storage.recording import schema
from qmon.storage.recording.values import from_stored, stored_fields, to_stored

FILE = "qmon/storage/recording/schema.py"
ROOTS = (*schema.EVENTS.values(), form.Head, Report, Preview, Findings)
RELEASED = tomllib.loads(Path(__file__).with_name("stored_names.toml").read_text())


def stored_classes(kinds=ROOTS):
    for kind in kinds:
        if not codec.is_data_class(kind):
            yield from stored_classes(get_args(kind))
        elif kind is not Settings:
            yield kind
            yield from stored_classes([codec.field_types(kind)[name] for name in stored_fields(kind)])


STORED = {kind.__name__: kind for kind in stored_classes()}


def required_fields(kind):
    return {name for name, one in inspect.signature(kind).parameters.items() if one.default is one.empty}


@pytest.mark.parametrize("name", RELEASED)
def test_released_fields_keep_their_names_and_new_ones_have_defaults(name):
    assert name in STORED, f"Recordings hold a {name}. If the class was renamed, rename it in stored_names.toml too."
    released = set(RELEASED[name].split())
    gone = released - set(stored_fields(STORED[name]))
    assert not gone, f"Recordings hold {gone} of {name}. Add to UPGRADES in {FILE}, and then edit stored_names.toml."
    assert required_fields(STORED[name]) <= released, "Give each new field a default that is true of older recordings."


@pytest.mark.parametrize("kind", STORED.values(), ids=STORED)
def test_each_stored_field_can_be_read_by_its_annotation(kind):
    for name in stored_fields(kind):
        with suppress(msgspec.ValidationError):  # an annotation that msgspec cannot follow raises TypeError
            codec.Builder().build_fields({name: None}, kind)
    assert required_fields(kind) <= set(stored_fields(kind))


def test_the_schema_names_only_what_is_stored():
    assert len(set(stored_classes())) == len(STORED), "The schema knows a class by its name, and two have the same."
    assert set(schema.EVENTS.values()) == set(get_args(schema.Event))
    assert set(schema.UPGRADES) <= set(STORED)
    for name, left_out in schema.NOT_STORED.items():
        assert set(left_out.split()) <= set(codec.field_types(STORED[name]))


@pytest.mark.parametrize("dtype", [*form.DETAIL, *form.SERIES.values()])
def test_each_column_is_stored(dtype):
    assert {live for _, live, _ in form.columns_of(dtype)} == set(dtype.names), (
        f"Bring COLUMNS in {FILE} up to date: `stored_name:new_name` for a renamed column, `name=value` for a new one."
    )


def test_stored_numbers_keep_their_meaning():
    """New members go at the end."""
    assert [Outcome(number).name for number in range(4)] == ["PROCESSED", "DROPPED", "OVERWRITTEN", "ABORTED"]
    activities = " ".join(Activity(number).name for number in range(10))
    assert activities == "CALL TAKE READ ALLOCATE WORK OUTPUT STALL REPORT GATE HELD"


def test_fields_can_be_renamed_added_and_removed(monkeypatch):
    @dataclass
    class Example:
        renamed: int
        added: str = "default"

    monkeypatch.setitem(schema.UPGRADES, "Example", lambda stored: {"renamed": stored.get("old")} | stored)
    assert from_stored({"old": 3, "removed": 1}, Example) == Example(3)
    assert to_stored(Example(3)) == {"renamed": 3, "added": "default"}


def test_columns_can_be_renamed_added_and_widened(monkeypatch):
    rows = np.zeros(3, LOSS)
    rows["buffer"] = [1, 2, 3]
    later = np.dtype([("slot", np.int64), ("added", np.int8)])
    monkeypatch.setitem(schema.COLUMNS, later, "buffer:slot added=-1")
    assert form.unpack_rows(form.pack_rows(rows), later)[0].tolist() == [(1, -1), (2, -1), (3, -1)]


def test_settings_are_stored_exactly_under_every_option_key():
    settings = Settings().with_options(
        {"rate": "max", "record-size": "1000001", "kernel-time": "1.2345678ms", "param": "a=1099511627777,b=1e-30",
         "source-options": "list=1,2,dataset=/a b", "loop": "true", "fill": "0.123456789012345", "seed": "4294967295"}
    )  # fmt: skip
    stored = to_stored(settings)
    assert set(stored) == {option.key for option in OPTIONS.values()}
    assert (stored["record-size"], stored["loop"], stored["queues"], stored["output"]) == (
        "1000001 B",
        "true",
        "2",
        None,
    )
    assert form.unpack(form.pack(settings), Settings) == settings
    with pytest.raises(ValueError, match="0"):
        from_stored({"queues": "0"}, Settings)


def test_values_survive_storing():
    with closing(open_trace(Path(__file__).parents[2] / "fixtures" / "format-1.qmon")) as watched:
        started, findings = Started(watched.history.setup, 5.0), watched._findings
    for value in (started, findings, Finished(Ending.STOPPED)):
        assert form.unpack(form.pack(value), type(value)) == value
    error = form.unpack(form.pack(Finished(Ending.ERROR, BadInput("No."))), Finished).error
    assert (type(error), str(error)) == (BadInput, "No.")

    totals = Totals(packets=PacketCounts(5, 1, 2), unwritten=7)
    totals.latency_ns.add(np.array([1e3, 1e6]), np.array([9, 1]))
    again = form.unpack(form.pack(Report(time_ns=9, totals=totals)), Report).totals
    assert again.latency_ns.quantile(0.5) == totals.latency_ns.quantile(0.5) == pytest.approx(1e3, rel=0.02)
    assert replace(again, latency_ns=totals.latency_ns, deadline_used=totals.deadline_used) == totals


def test_text_that_is_not_utf8_survives_storing():
    text = "caf\xe9-\udcff"
    for value in (Note(1, text), Settings(output=text, table=(("dark", text),)), {text: 1}):
        kind = dict[str, int] if isinstance(value, dict) else type(value)
        assert form.unpack(form.pack(value), kind) == value


def test_an_array_is_known_through_a_type_alias():
    T = TypeVar("T")
    alias = TypeAliasType("NDArray", np.ndarray[tuple[int], np.dtype[T]], type_params=(T,))
    assert form.unpack(form.pack(np.arange(3)), alias[np.int64] | None).tolist() == [0, 1, 2]
