"""A run's settings. One table of options defines the flags, the settings file's keys and the window's fields."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from qmon.model import measures, units
from qmon.model.errors import BadInput, suggest
from qmon.model.packing import PACKINGS
from qmon.model.results import condition, spans
from qmon.model.samples import DTYPE_ALIASES, DTYPES, MAX_CHANNELS

MAX_RATE = math.inf
MAX_QUEUES, MAX_BUFFERS, MAX_BATCH = 16, 16384, 65536
MAX_SLOTS = 1 << 20  # buffers under an automatic batch
AUTO = 0  # for buffers and batch
NOT_SET = -1  # for buffers and batch, which then depend on the source: see `Setup.resolved`
DEFAULT_BUFFERS = 16
DEFAULT_RECORD_SIZE = 65536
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
    words = {AUTO: "auto", NOT_SET: "default"}

    def parse(text: str) -> Any:
        for value, word in words.items():
            if text.strip().lower() == word:
                return value
        return plain.parse(text)

    return Kind(parse, lambda value: words.get(value, str(value)), f"auto, or {plain.wanted}", "N|auto")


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


def _parse_dtype(text: str) -> Any:
    name = text.strip().lower()
    return choice(*DTYPES, *PACKINGS).parse(DTYPE_ALIASES.get(name, name))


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
_DTYPE = replace(choice(*DTYPES, *PACKINGS), parse=_parse_dtype)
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
_REGIONS = Kind(
    lambda text: tuple(measures.checked_region(*pair) for pair in _parse_pairs(text)),
    _PAIRS.show,
    "NAME=ROW,COLUMN,ROWSxCOLUMNS, with a name of letters, digits and underscores",
    "NAME=ROW,COLUMN,ROWSxCOLUMNS",
)
_ARRAYS = Kind(condition.arrays_text, str, "names of results, or input, with commas between several", "NAME,...")
_KEEP = Kind(condition.keep_text, str, "all, last, or a formula such as peak > 500 and max(image) < 9e3", "FORMULA")
_MARGIN = Kind(spans.margin_text, str, "a time such as 2s, or a count such as 5records", "TIME|Nrecords")
_SPLIT = Kind(spans.split_text, str, "a time, a size or a count, such as 1h, 4GiB or 1000records", "TIME|SIZE|Nrecords")
_MEASURES = Kind(measures.parse_measures, ",".join, "max, min, mean or sum of a result, as in max(image)", "F(RESULT)")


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
    return float(parse_as(replace(number(0, 0.99), wanted="a fraction such as 0.05 or 5%"), key, text))


def _option(default: Any, kind: Kind, group: str, help: str) -> Any:
    return field(default=default, metadata={"kind": kind, "group": group, "help": help})


# fmt: off
@dataclass(frozen=True, slots=True)
class Settings:
    """Times are in seconds and sizes in bytes. None leaves the choice to the source or the machine."""

    source: str = _option("sim", _text("SOURCE"), "Source",
        "Where records come from: sim, sim:camera, sim:oct, sim:radio, sim:pulses, a file, a named pipe, "
        "- for standard input, udp://HOST:PORT, zmq+tcp://HOST:PORT, spead://HOST:PORT, shm:NAME, mm:CONFIG, "
        "gentl:FILE.cti, cmd:COMMAND or py:MODULE:NAME.")
    rate: float | None = _option(None, _RATE, "Source",
        "Records per second, or max to run as fast as the pipeline can. Default: the source's own rate.")
    record_size: int | None = _option(None, size(1, 1 << 30), "Source",
        "Size of one input record, rounded down to a whole number of samples per channel. Default: 64 KiB.")
    shape: tuple[int, int] | None = _option(None, _SHAPE, "Source",
        "Treat each record as one image of this shape. Overrides record-size. Not needed for a 3-D file.")
    dtype: str | None = _option(None, _DTYPE, "Source",
        "Sample type, if the source does not state it. The prefix c means complex I/Q pairs. "
        "u12p and the other types of 10, 12 and 14 bits are packed pixels. Default: i16.")
    channels: int | None = _option(None, count(1, MAX_CHANNELS), "Source",
        "Number of interleaved channels, if the source does not state it. Default: 1.")
    bit_depth: int | None = _option(None, count(1, 32), "Source",
        "Bits that a camera fills in each pixel, if the source does not state it. It sets the saturation level.")
    sample_rate: float | None = _option(None, number(0.001, 1e12), "Source",
        "Samples per second per channel, if the source does not state it.")
    centre_frequency: float | None = _option(None, number(0, 1e15), "Source",
        "Centre frequency of I/Q data, in Hz.")
    header: str = _option("none", choice("none", "seq", "seq-size", "seq-be", "vita49", "gnuradio", "raw"), "Source",
        "Header before the samples: seq, seq-size, seq-be or vita49 for UDP packets, gnuradio for ZeroMQ messages. "
        "With none, a stream that has a known header is refused, and with raw it is played whole.")
    source_options: tuple[tuple[str, str], ...] = _option((), _PAIRS, "Source",
        "Source-specific options, such as dataset=NAME for a file or exposure=5ms for a camera.")
    exposure: float | None = _option(None, seconds(1e-6, 3600), "Source",
        "Exposure time of a Micro-Manager or GenICam camera. Default: as the camera is set.")
    gain: float | None = _option(None, number(-1e6, 1e6), "Source",
        "Gain of a Micro-Manager or GenICam camera, in its own unit. Default: as the camera is set.")
    loop: bool = _option(False, FLAG, "Source",
        "When the source ends, replay the file, restart the command, or wait for the pipe's next writer.")

    device: str | None = _option(None, _text("DEVICE"), "Pipeline",
        "OpenCL device, by index or part of its name. Default: PYOPENCL_CTX, else the first GPU, else a CPU device.")
    workload: str = _option("spectrum", _text("WORKLOAD"), "Pipeline",
        "The processing to run: spectrum, camera, oct, radio, pulses, copy, busy, chain, mixed, or a TOML file.")
    fft_size: int = _option(1024, count(2, 1 << 20), "Pipeline",
        "FFT length for the spectrum and radio workloads. It need not be a power of two.")
    kernel_time: float = _option(0.005, seconds(1e-6, 10), "Pipeline",
        "Kernel time per buffer for the busy and chain test workloads.")
    param: tuple[tuple[str, float], ...] = _option((), _PARAMETERS, "Pipeline",
        "Set the workload's parameters, such as average=8.")
    table: tuple[tuple[str, str], ...] = _option((), _TABLES, "Pipeline",
        "Load the workload's constant arrays (tables) from files, such as dark=dark.npy.")
    region: tuple[tuple[str, str], ...] = _option((), _REGIONS, "Pipeline",
        "Sum a rectangle of the image for every record, as a scalar result, such as spot=100,120,16x16.")
    measure: tuple[str, ...] = _option((), _MEASURES, "Pipeline",
        "Add scalar results: the max, min, mean or sum of a result or of the input, such as max(image),mean(input).")
    queues: int = _option(2, count(1, MAX_QUEUES), "Pipeline",
        "Number of OpenCL command queues. Commands in different queues can overlap.")
    buffers: int = _option(NOT_SET, count_or_auto(MAX_SLOTS), "Pipeline",
        "Number of buffers in the ring. More buffers survive longer stalls: each adds one period to the deadline. "
        "auto sizes the ring from the measured stalls. Default: auto for a live source, else 16.")
    batch: int = _option(NOT_SET, count_or_auto(MAX_BATCH), "Pipeline",
        "Records per buffer. A larger batch lowers the overhead per record, but adds latency. "
        "auto processes all waiting records together. Default: auto for a live source that allows it, else 1.")
    max_memory: int | None = _option(None, size(1, 1 << 44), "Pipeline",
        "Memory limit (host plus device) for a ring sized by buffers auto or by tune. "
        "Also limits a stream's intake buffer. Default: 1 GiB, and no limit for tune.")
    layout: str = _option("per-buffer", choice("per-buffer", "per-stage", "out-of-order"), "Pipeline",
        "How work is split over the queues. per-buffer: one queue runs all stages of a buffer. per-stage: each stage "
        "has its own queue. out-of-order: as per-buffer, with out-of-order queues.")
    on_overrun: str | None = _option(None, choice("drop", "overwrite", "stop", "wait"), "Pipeline",
        "What to do when a record arrives and no buffer is free: drop the record, overwrite an unfinished one, stop "
        "the run, or make the source wait. Default: drop, but wait for a pipe, and for a file with output and "
        "no rate.")

    duration: float | None = _option(None, seconds(0.001, 1e8), "Run",
        "Stop after this time.")
    records: int | None = _option(None, count(1, 10**15), "Run",
        "Stop after the source has produced this many records.")
    name: str | None = _option(None, _text("NAME"), "Run",
        "Station name, used by qmon attach, status, set and stop. Default: a short generated name.")
    on_alarm: str | None = _option(None, _text("COMMAND"), "Run",
        "Command to run on an overrun, upstream loss, silent source or failure. QMON_* variables hold the details.")
    force: bool = _option(False, FLAG, "Run",
        "Replace output files that already exist.")
    hang_timeout: float = _option(10.0, seconds(0.1, 86400), "Run",
        "Fail the run if the device or the engine process makes no progress for this long.")

    output: str | None = _option(None, _text("FILE"), "Saving",
        "Save the results of the whole run to this file. Its suffix chooses the format: .h5, .npy, .tif, .csv or "
        ".sigmf-meta, or .bin for raw bytes.")
    arrays: str | None = _option(None, _ARRAYS, "Saving",
        "Which results to save, and input for the raw input. Default: the results.")
    keep: str | None = _option(None, _KEEP, "Saving",
        "Save only the records for which this formula holds. It may use scalar results, and max, min, mean or sum "
        "of a result or of the input. last saves only the last record.")
    keep_before: str | None = _option(None, _MARGIN, "Saving",
        "Also save this much before each kept record. With no formula, it lets a save by hand begin in the past.")
    keep_after: str | None = _option(None, _MARGIN, "Saving",
        "Also save this much after each kept record.")
    keep_memory: int | None = _option(None, size(1 << 10, 1 << 44), "Saving",
        "Memory limit for that history, and for records that wait for the disk. Default: as they need.")
    split: str | None = _option(None, _SPLIT, "Saving",
        "Begin a new file after this time, size or count: night.h5 becomes night-0001.h5 and so on.")

    record: str | None = _option(None, _text("FILE"), "Recording",
        "Record the run's timing to this .qmon file. To save the results, use output.")
    record_limit: int = _option(4 << 30, size(1 << 20, 1 << 44), "Recording",
        "Size beyond which a recording keeps full detail only around overruns. Summaries are always kept.")
    trigger: str = _option("off", choice("off", "overrun", "headroom"), "Recording",
        "When to capture the timeline: on an overrun, or (headroom) on low headroom as well. The capture is saved in "
        "trigger-folder, or else freezes the view.")
    trigger_headroom: float = _option(0.2, number(0, 1), "Recording",
        "The headroom trigger fires below this fraction of the deadline.")
    trigger_folder: str | None = _option(None, _text("FOLDER"), "Recording",
        "Folder in which each trigger saves a recording and a screenshot. Without one, a trigger freezes the view.")
    trigger_time: float = _option(2.0, seconds(0.1, 60), "Recording",
        "Time saved before and after each trigger.")
    trigger_quota: int = _option(1 << 30, size(1 << 20, 1 << 44), "Recording",
        "Size limit of the trigger folder. Once it is reached, triggers are counted but not saved.")
    metrics_port: int | None = _option(None, count(1, 65535), "Recording",
        "Serve Prometheus metrics on this port.")
    metrics_host: str = _option("127.0.0.1", _text("HOST"), "Recording",
        "The address on which metrics are served.")

    threads: str = _option("single", choice("single", "per-queue"), "Experiments",
        "Host threads that enqueue commands: a single one, or one per queue.")
    submit: str = _option("on-arrival", choice("on-arrival", "pre-armed", "blocking"), "Experiments",
        "When commands are enqueued. on-arrival: once the record is complete. pre-armed: in advance, released by a "
        "signal. blocking: on arrival, waiting for each command to finish.")
    memory: str = _option("pinned", choice("pinned", "pageable"), "Experiments",
        "Host memory for uploads and downloads: pinned (page-locked), or ordinary pageable memory.")
    allocate: str = _option("once", choice("once", "per-record"), "Experiments",
        "Allocate device and result memory once at the start, or again for every buffer.")
    host_time: float = _option(0.0, seconds(0, 10), "Experiments",
        "Simulated host processing time per buffer.")
    engine: str = _option("process", choice("process", "thread"), "Experiments",
        "Run the engine in its own process, or as a thread, where drawing and analysis can cause overruns.")
    fill: float = _option(1.0, number(0.001, 1), "Experiments",
        "Duty cycle: the fraction of each period during which the instrument writes a record.")
    jitter: float = _option(0.0, number(0, 1), "Experiments",
        "Delay each record by a random time, up to this fraction of a period.")
    burst: int = _option(1, count(1, 1 << 20), "Experiments",
        "Deliver records in bursts of this many, at four times the rate. Pauses keep the mean rate unchanged.")
    seed: int = _option(0, count(0, 2**32 - 1), "Experiments",
        "Random seed for the simulated noise and the jitter.")
    # fmt: on

    @property
    def all_measures(self) -> tuple[str, ...]:
        """With those that saving needs."""
        return tuple(dict.fromkeys((*self.measure, *condition.measures_for(self.keep, self.arrays))))

    @property
    def memory_limit(self) -> int:
        return self.max_memory or DEFAULT_MEMORY_LIMIT

    def with_counts(self, buffers: int = DEFAULT_BUFFERS, batch: int = 1) -> "Settings":
        """These settings with these counts wherever the user has set none."""
        settings = self
        if self.buffers == NOT_SET:
            settings = replace(settings, buffers=buffers)
        if self.batch == NOT_SET:
            settings = replace(settings, batch=batch)
        return settings
    def shareable(self) -> "Settings":
        """For results, recordings and reports. An alarm's command often holds a token or a password."""
        return replace(self, on_alarm="(not shown)") if self.on_alarm else self

    def with_options(self, texts: Mapping[str, str]) -> "Settings":
        """These settings with some replaced, by option name and as typed."""
        changes = {}
        for key, text in texts.items():
            option = find_option(key)
            changes[option.name] = option.parse(text)
        for name in changes.keys() & {"param", "table", "region"}:  # these merge; `dark=` removes a table
            merged = dict((*getattr(self, name), *changes[name]))
            changes[name] = tuple(sorted(pair for pair in merged.items() if pair[1] != ""))
        return replace(self, **changes)

    def with_text(self, name: str, text: str) -> "Settings":
        """These settings with one option set from a text field. An empty field means the default."""
        if not text.strip() or (text.strip() == "auto" and name not in _CAN_BE_AUTO):
            return replace(self, **{name: getattr(Settings(), name)})
        return self.with_options({name: text.strip()})

    def with_pairs(self, text: str) -> "Settings":
        """These settings with a list such as `queues=2,batch=8` applied."""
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
            if value in (None, (), NOT_SET):
                continue
            if option.kind in (_SHAPE, _MEASURES):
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
TRIGGER_OPTIONS = tuple(name for name in OPTIONS if name.startswith("trigger"))

# These can change during a run. The others define its stream or files, so changing one starts a new run.
LIVE_OPTIONS = frozenset({
    "queues", "buffers", "batch", "rate", "kernel_time", "param", "layout", "on_overrun", "workload", "fft_size",
    "threads", "submit", "memory", "allocate", "host_time", "max_memory", "table", "region", "measure",
    "exposure", "gain",
})  # fmt: skip


def find_option(key: str) -> Option:
    if option := OPTIONS.get(key.strip().removeprefix("--").replace("-", "_")):
        return option
    keys = (option.key for option in OPTIONS.values())
    hint = suggest(key, keys, "A workload's own parameters go under param, and qmon run --help lists the options.")
    raise BadInput(f"There is no option {key[:60]!r}. {hint}")
