"""What a run is asked to do. One table of options serves the flags, the settings file and the window."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from qmon.model import units
from qmon.model.errors import BadInput, suggest
from qmon.model.samples import DTYPES, MAX_CHANNELS

MAX_RATE = math.inf
MAX_QUEUES, MAX_BUFFERS, MAX_BATCH = 16, 16384, 65536
MAX_SLOTS = 1 << 20  # buffers under an automatic batch
AUTO = 0  # for buffers and batch
DEFAULT_MEMORY_LIMIT = 1 << 30


@dataclass(frozen=True, slots=True)
class Kind:
    """How one sort of value is read from text and written back."""

    parse: Callable[[str], Any]
    show: Callable[[Any], str]
    wanted: str
    placeholder: str
    choices: tuple[str, ...] = ()


def _ranged(parse: Callable[[str], float], show: Callable[[Any], str], noun: str, name: str, *limits: float) -> Kind:
    low, high = limits

    def checked(text: str) -> float:
        if not low <= (value := parse(text)) <= high:
            raise ValueError(text)
        return value

    return Kind(checked, show, f"{noun} from {show(low)} to {show(high)}", name)


def count(low: int, high: int) -> Kind:
    return _ranged(units.parse_count, str, "a whole number", "N", low, high)


def count_or_auto(high: int) -> Kind:
    plain = count(1, high)
    return Kind(
        lambda text: AUTO if text.strip().lower() == "auto" else plain.parse(text),
        lambda value: "auto" if value == AUTO else str(value),
        f"auto, or {plain.wanted}",
        "N|auto",
    )


def number(low: float, high: float) -> Kind:
    return _ranged(units.parse_number, units.exact_number, "a number", "X", low, high)


def seconds(low: float, high: float) -> Kind:
    return _ranged(units.parse_seconds, units.exact_seconds, "a time such as 5ms or 10s,", "TIME", low, high)


def size(low: int, high: int) -> Kind:
    return _ranged(units.parse_bytes, units.exact_bytes, "a size such as 64KiB,", "SIZE", low, high)


def choice(*names: str) -> Kind:
    return Kind(lambda text: names[names.index(text.strip().lower())], str, f"one of {', '.join(names)}", "NAME", names)


def _parse_text(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError(text)
    return text


def _text(placeholder: str) -> Kind:
    return Kind(_parse_text, str, "a name or a path", placeholder)


def _parse_shape(text: str) -> tuple[int, int]:
    rows, columns = map(units.parse_count, re.split("[x×]", text.lower()))
    if min(rows, columns) < 1 or rows * columns > 1 << 30:
        raise ValueError(text)
    return rows, columns


def _parse_pairs(text: str) -> tuple[tuple[str, str], ...]:
    pairs = (pair.split("=", 1) for pair in re.split(r",(?=\s*[\w-]+\s*=)", text.strip(", ")) if pair)
    return tuple(sorted({name.strip(): value.strip() for name, value in pairs}.items()))


def _parse_parameters(text: str) -> tuple[tuple[str, float], ...]:
    return tuple((name, units.parse_number(value)) for name, value in _parse_pairs(text))


FLAG = Kind(lambda text: bool(("false", "true").index(text.lower())), lambda on: str(on).lower(), "true or false", "")
_FINITE_RATE = number(0.001, 1e8)
_RATE = Kind(
    lambda text: MAX_RATE if text.strip().lower() == "max" else _FINITE_RATE.parse(text),
    lambda rate: "max" if rate == MAX_RATE else units.exact_number(rate),
    f"max, or {_FINITE_RATE.wanted}",
    "X|max",
)
_SHAPE = Kind(_parse_shape, lambda shape: f"{shape[0]}x{shape[1]}", "rows and columns, such as 480x640", "ROWSxCOLUMNS")
_PARAMETERS = Kind(
    _parse_parameters,
    lambda pairs: ",".join(f"{name}={units.exact_number(value)}" for name, value in pairs),
    "NAME=NUMBER, with commas between several",
    "NAME=X",
)
_PAIRS = Kind(
    _parse_pairs,
    lambda pairs: ",".join(f"{name}={value}" for name, value in pairs),
    "NAME=VALUE, with commas between several",
    "NAME=VALUE",
)
_TABLES = replace(_PAIRS, wanted="NAME=FILE, with commas between several", placeholder="NAME=FILE")


@dataclass(frozen=True, slots=True)
class Option:
    name: str
    kind: Kind
    group: str
    help: str

    @property
    def key(self) -> str:
        return self.name.replace("_", "-")

    def parse(self, text: str) -> Any:
        return parse_as(self.kind, self.key, text)


def parse_as(kind: Kind, key: str, text: str) -> Any:
    try:
        return kind.parse(text)
    except ValueError:
        raise BadInput(f"{key} cannot be {text[:60]!r}. Give {kind.wanted}.") from None


def parse_share(key: str, text: str) -> float:
    """`0.05` or `5%`."""
    if text.strip().endswith("%"):
        return float(parse_as(number(0, 99), key, text.strip().removesuffix("%")) / 100)
    return float(parse_as(replace(number(0, 0.99), wanted="a share such as 0.05 or 5%"), key, text))


def _option(default: Any, kind: Kind, group: str, help: str) -> Any:
    return field(default=default, metadata={"kind": kind, "group": group, "help": help})


# fmt: off
@dataclass(frozen=True, slots=True)
class Settings:
    """Times are in seconds and sizes in bytes. None leaves the choice to the source or the machine."""

    source: str = _option("sim", _text("SOURCE"), "Source",
        "sim, sim:camera, sim:oct, sim:radio, a file, a named pipe, - for standard input, udp://HOST:PORT, "
        "zmq+tcp://HOST:PORT, spead://HOST:PORT, shm:NAME, mm:CONFIG, gentl:FILE.cti, cmd:COMMAND or py:MODULE:NAME.")
    rate: float | None = _option(None, _RATE, "Source",
        "Records a second, or max for as fast as the pipeline takes them. Default: the source's own.")
    record_size: int = _option(65536, size(1, 1 << 30), "Source",
        "Bytes of input in a record, rounded down to whole frames.")
    shape: tuple[int, int] | None = _option(None, _SHAPE, "Source",
        "A record is one image of this shape, in place of record-size. A file with three dimensions says so itself.")
    dtype: str | None = _option(None, choice(*DTYPES), "Source",
        "Sample type of input that does not say; c in front means I/Q pairs. Default: i16.")
    channels: int | None = _option(None, count(1, MAX_CHANNELS), "Source",
        "Interleaved channels of input that does not say. Default: 1.")
    sample_rate: float | None = _option(None, number(0.001, 1e12), "Source",
        "Frames a second of input that does not say.")
    centre_frequency: float | None = _option(None, number(0, 1e15), "Source",
        "The frequency in the middle of an I/Q spectrum, in Hz.")
    header: str = _option("none", choice("none", "seq", "seq-size", "seq-be", "vita49", "gnuradio"), "Source",
        "What comes before the samples: seq, seq-size, seq-be or vita49 in UDP packets, gnuradio in ZeroMQ messages.")
    source_options: tuple[tuple[str, str], ...] = _option((), _PAIRS, "Source",
        "Options of the source, such as dataset=NAME for a file or exposure=5ms for a camera.")
    loop: bool = _option(False, FLAG, "Source",
        "When the source ends, play a file again, restart a command, or wait for a named pipe's next writer.")

    device: str | None = _option(None, _text("DEVICE"), "Pipeline",
        "Index or part of a name. Default: PYOPENCL_CTX, else the first GPU, else a CPU device.")
    workload: str = _option("spectrum", _text("WORKLOAD"), "Pipeline",
        "spectrum, camera, oct, radio, copy, busy, chain, mixed, or a TOML file.")
    fft_size: int = _option(1024, count(2, 1 << 20), "Pipeline",
        "Points in each FFT of spectrum or radio. Any length works.")
    kernel_time: float = _option(0.005, seconds(1e-6, 10), "Pipeline",
        "How long the kernels of busy or chain run for each buffer.")
    param: tuple[tuple[str, float], ...] = _option((), _PARAMETERS, "Pipeline",
        "Values for the workload's own parameters.")
    table: tuple[tuple[str, str], ...] = _option((), _TABLES, "Pipeline",
        "Array files that fill the workload's tables, such as dark=dark.npy.")
    queues: int = _option(2, count(1, MAX_QUEUES), "Pipeline",
        "OpenCL command queues. Commands in different queues can overlap.")
    buffers: int = _option(16, count_or_auto(MAX_SLOTS), "Pipeline",
        "Buffers in the ring. Each one more lengthens the deadline by one period. auto sizes it for the stalls seen.")
    batch: int = _option(1, count_or_auto(MAX_BATCH), "Pipeline",
        "Records in each buffer. More of them spread the cost of a command, and add latency. "
        "With auto, each chain takes all the records that wait.")
    max_memory: int | None = _option(None, size(1, 1 << 44), "Pipeline",
        "The most memory, host and device together, that buffers auto or tune may give the ring; "
        "it also limits a stream's intake. Default: 1 GiB, and no limit for tune.")
    layout: str = _option("per-buffer", choice("per-buffer", "per-stage", "out-of-order"), "Pipeline",
        "What a queue serves: whole buffers in order, one stage of every buffer, or whole buffers in any order.")
    on_overrun: str | None = _option(None, choice("drop", "overwrite", "stop", "wait"), "Pipeline",
        "What happens when a record finds no free buffer. Default: drop, or wait for a pipe.")

    duration: float | None = _option(None, seconds(0.001, 1e8), "Run",
        "End after this long.")
    records: int | None = _option(None, count(1, 10**15), "Run",
        "End after the source has produced this many records.")
    output: str | None = _option(None, _text("FILE"), "Run",
        "Write the good results here in record order: raw bytes, or HDF5 if the name ends in .h5.")
    name: str | None = _option(None, _text("NAME"), "Run",
        "The run's name as a station. Default: a short generated one.")
    on_alarm: str | None = _option(None, _text("COMMAND"), "Run",
        "Run this on an overrun, loss upstream, silence or failure, with the details in QMON_* variables.")
    force: bool = _option(False, FLAG, "Run",
        "Replace output files that already exist.")
    hang_timeout: float = _option(10.0, seconds(0.1, 86400), "Run",
        "Give up on a device or engine that makes no progress for this long.")

    record: str | None = _option(None, _text("FILE"), "Recording",
        "Keep the whole run in this .qmon file.")
    record_limit: int = _option(4 << 30, size(1 << 20, 1 << 44), "Recording",
        "Past this size a recording keeps its summaries and the detail around overruns, and thins the rest.")
    trigger: str = _option("off", choice("off", "overrun", "headroom"), "Recording",
        "On an overrun, or on low headroom too: save the moment into the trigger folder, or freeze the view.")
    trigger_headroom: float = _option(0.2, number(0, 1), "Recording",
        "The headroom below which the headroom trigger fires, as a share of the deadline.")
    trigger_folder: str | None = _option(None, _text("FOLDER"), "Recording",
        "Where each trigger saves a recording and a screenshot. With none, a trigger freezes the window's view.")
    trigger_time: float = _option(2.0, seconds(0.1, 60), "Recording",
        "How much a trigger saves before and after its moment.")
    trigger_quota: int = _option(1 << 30, size(1 << 20, 1 << 44), "Recording",
        "Triggers are only counted once the folder's captures take this much.")
    metrics_port: int | None = _option(None, count(1, 65535), "Recording",
        "Serve Prometheus metrics on this port.")
    metrics_host: str = _option("127.0.0.1", _text("HOST"), "Recording",
        "The address on which metrics are served.")

    threads: str = _option("single", choice("single", "per-queue"), "Experiments",
        "One host thread enqueues everything, or each queue has its own.")
    submit: str = _option("on-arrival", choice("on-arrival", "pre-armed", "blocking"), "Experiments",
        "Enqueue when a record is complete, ahead of time behind a signal, or waiting for each command.")
    memory: str = _option("pinned", choice("pinned", "pageable"), "Experiments",
        "The kind of host memory that uploads read and downloads write.")
    allocate: str = _option("once", choice("once", "per-record"), "Experiments",
        "Allocate device and result memory at the start, or anew each time a buffer is filled.")
    host_time: float = _option(0.0, seconds(0, 10), "Experiments",
        "Time that the host spends on the result of each buffer.")
    engine: str = _option("process", choice("process", "thread"), "Experiments",
        "Run the engine in a helper process, or in this one, where painting can cause overruns.")
    fill: float = _option(1.0, number(0.001, 1), "Experiments",
        "The share of each period during which the instrument writes.")
    jitter: float = _option(0.0, number(0, 1), "Experiments",
        "Start each record late by a random share of a period, up to this.")
    burst: int = _option(1, count(1, 1 << 20), "Experiments",
        "Deliver records in groups of this many at four times the rate, with pauses that keep the mean.")
    seed: int = _option(0, count(0, 2**32 - 1), "Experiments",
        "Seed of the simulated noise and of the jitter.")
    # fmt: on

    @property
    def memory_limit(self) -> int:
        return self.max_memory or DEFAULT_MEMORY_LIMIT

    def with_options(self, texts: Mapping[str, str]) -> "Settings":
        """These settings with some replaced, by option name and as typed."""
        changes = {}
        for key, text in texts.items():
            option = find_option(key)
            changes[option.name] = option.parse(text)
        for name in changes.keys() & {"param", "table"}:  # these add to what there is; `dark=` takes a table away
            merged = dict((*getattr(self, name), *changes[name]))
            changes[name] = tuple(sorted(pair for pair in merged.items() if pair[1] != ""))
        return replace(self, **changes)

    def with_text(self, name: str, text: str) -> "Settings":
        """As typed into a box, where nothing at all stands for the default."""
        if not text.strip() or (text.strip() == "auto" and name not in _CAN_BE_AUTO):
            return replace(self, **{name: getattr(Settings(), name)})
        return self.with_options({name: text.strip()})

    def with_pairs(self, text: str) -> "Settings":
        """As in `queues=2,batch=8`."""
        settings = self
        for key, value in parse_as(_PAIRS, "A list of options", text):
            settings = settings.with_text(find_option(key).name, value)
        return settings

    def text(self, name: str) -> str:
        value = getattr(self, name)
        return "auto" if value is None else OPTIONS[name].kind.show(value)

    def differences(self, other: "Settings") -> list[str]:
        return [name for name in OPTIONS if getattr(self, name) != getattr(other, name)]

    def as_options(self) -> dict[str, Any]:
        """Every option that has a value, as a settings file or JSON holds it."""
        plain: dict[str, Any] = {}
        for name, option in OPTIONS.items():
            value = getattr(self, name)
            if value is None or value == ():
                continue
            if option.kind is _SHAPE:
                value = self.text(name)
            elif isinstance(value, tuple):
                value = dict(value)
            elif option.kind.placeholder in ("TIME", "SIZE") or self.text(name) in ("max", "auto"):
                value = self.text(name).replace(" ", "").replace("µ", "u")
            plain[option.key] = value
        return plain


OPTIONS = {spec.name: Option(spec.name, **spec.metadata) for spec in fields(Settings)}
_CAN_BE_AUTO = ("buffers", "batch")
SOURCE_OPTIONS = frozenset(name for name, option in OPTIONS.items() if option.group == "Source")

# The rest fix the stream or the files of a run, so changing one starts a new run.
LIVE_OPTIONS = frozenset({
    "queues", "buffers", "batch", "rate", "kernel_time", "param", "layout", "on_overrun", "workload", "fft_size",
    "threads", "submit", "memory", "allocate", "host_time", "max_memory", "table",
})  # fmt: skip


def find_option(key: str) -> Option:
    if option := OPTIONS.get(key.strip().removeprefix("--").replace("-", "_")):
        return option
    raise BadInput(f"There is no option {key[:60]!r}. {suggest(key, (option.key for option in OPTIONS.values()))}")
