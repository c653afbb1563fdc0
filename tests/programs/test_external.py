import gzip
import json
import random
import re
from contextlib import closing

import pytest

from qmon.analysis.explain.load import measure_load
from qmon.analysis.explain.waits import explain
from qmon.client.export.rows import export_rows
from qmon.client.views.opening import open_trace
from qmon.model.endings import Ending
from qmon.model.errors import BadInput
from qmon.model.messages import ExternalTraceInfo, Finished, Report
from qmon.model.program.info import Acquisition
from qmon.model.trace import NONE, Activity
from qmon.programs.traces import chrome_file, chrome_import
from qmon.programs.traces.external import ForeignTrace

HEAD = """[
{"ph":"M","name":"clintercept_start_time","pid":7,"tid":0,"args":{"start_time":1}},
{"ph":"M","name":"thread_name","pid":7,"tid":1.1,"args":{"name":"IOQ 0x1.0.0 Card (CL_DEVICE_TYPE_GPU)"}},
"""
TAIL = '{"ph":"M","name":"clintercept_eof","pid":7,"tid":0}\n]\n'


def line(tid, name, ts, dur, number=None):
    arguments = "" if number is None else f',"args":{{"id":{number}}}'
    return f'{{"ph":"X","pid":7,"tid":{tid},"name":"{name}","ts":{ts},"dur":{dur}{arguments}}},\n'


BODY = (
    line(7, "clEnqueueWriteBuffer", 100, 2, 0)
    + line(7, "clCreateBuffer", 103, 1)
    + line(7, "clFinish", 105, 30)
    + line("1.1", "clEnqueueWriteBuffer( 4096 bytes )", 110, 10, 0)
    + line("2.1", "scale", 115.001, 9.999, 1)
)
TORCH = """{"deviceProperties": [{"id": 0, "name": "Idle"}, {"id": 1, "name": "Card"}], "traceEvents": [
{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 9, "tid": 9, "ts": 1700000000000000, "dur": 99},
{"ph": "X", "cat": "gpu_memcpy", "name": "Memcpy DtoH", "pid": 1, "tid": 7, "ts": 1700000000000020.003, "dur": 1.5,
 "args": {"device": 1, "stream": 7, "correlation": 4, "bytes": 64, "memory bandwidth (GB/s)": inf}},
{"ph": "X", "cat": "cuda_sync", "name": "Stream Sync", "pid": 1, "tid": 8, "ts": 1700000000000022, "dur": 1},
{"ph": "X", "cat": "cuda_runtime", "name": "cudaMemcpyAsync", "pid": 9, "tid": 9, "ts": 1700000000000010.001,
 "dur": 2, "args": {"correlation": 4}}]}"""


@pytest.fixture
def opened(tmp_path):
    def opened(content):
        (tmp_path / "trace.json").write_bytes(content.encode() if isinstance(content, str) else content)
        return ForeignTrace(tmp_path / "trace.json")

    return opened


def append(tmp_path, text):
    with (tmp_path / "trace.json").open("a", newline="") as file:
        file.write(text)


def commands(trace, *names):
    return trace.history.detail.commands.rows[list(names)].tolist()


def named(trace):
    rows, stages = trace.history.detail.commands.rows, trace.history.stages
    return [(*row[:3], stages[row[3]], *row[4:]) for row in rows.tolist()]


def notices(trace):
    return " ".join(trace.summary()["notices"])


@pytest.mark.parametrize(
    ("name", "count", "queues", "ended"),
    [
        ("pytorch-a100.json.gz", 98, 2, True),
        ("pytorch-three-streams.json.gz", 6, 3, True),
        ("cliloader-per-queue.json", 60, 2, True),
        ("cliloader-stages.json", 60, 2, True),
        ("cliloader-unterminated.json", 60, 2, False),
    ],
)
def test_real_traces(samples, name, count, queues, ended):
    summary = ForeignTrace(samples / "traces" / name).summary()
    assert (summary["commands"], summary["queues_used"], bool(summary["ended"])) == (count, queues, ended)
    assert (summary["records"]["dropped"], summary["headroom"], summary["notices"]) == (None, None, [])


SAVED = {
    "plain": lambda text: text,
    "gzipped": lambda text: gzip.compress(text.encode()),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "one line": lambda text: text.replace("\n", ""),
    "indented": lambda text: json.dumps(json.loads(text), indent=2),
    "wrapped": lambda text: f'{{"traceEvents": {text}}}',
    "killed": lambda text: text.removesuffix(TAIL) + '{"ph":"X","pid":7,"ti',
    "killed and gzipped": lambda text: gzip.compress(text.removesuffix(TAIL).encode()),
    "killed on one line": lambda text: text.removesuffix(TAIL).replace("\n", ""),
    "no last newline": lambda text: text.removesuffix(TAIL).rstrip(),
    "threads as text": lambda text: re.sub(r'"tid":([\d.]+)', r'"tid":"\1"', text),
    "all floats": lambda text: json.dumps(json.loads(text, parse_int=float)),
    "older queues": lambda text: re.sub(r'"tid":(\d)\.1', r'"tid":-\1', text),
}


@pytest.mark.parametrize("form", SAVED)
def test_cliloader_however_it_was_saved(opened, form):
    trace = opened(SAVED[form](HEAD + BODY + TAIL))
    history = trace.history
    assert commands(trace, "queue", "bytes", "call_start", "call_end", "queued", "start", "end", "record") == [
        (0, 4096, 0, 2000, NONE, 10_000, 20_000, NONE),
        (1, NONE, NONE, NONE, NONE, 15_001, 25_000, NONE),
    ]
    assert [(one.name, one.kind) for one in history.stages] == [
        ("clEnqueueWriteBuffer", "upload"), ("scale", "kernel"), ("clCreateBuffer", "other"), ("clFinish", "other"),
    ]  # fmt: skip
    assert history.detail.spans.rows["activity"].tolist() == [Activity.ALLOCATE, Activity.WAIT]
    assert (history.observed.device, history.busy_ns, history.overlapped_ns) == ("Card", 15_000, 4999)
    assert not notices(trace)


def test_stages_make_one_command_and_queue_10_is_not_queue_1(opened):
    steps = ("Queued", "Submitted", "Execution")
    body = "".join(
        line(tid, f"k ({step})", 10 * at + number, 10, number)
        for number, tid in enumerate(("3.1", "3.10"))
        for at, step in enumerate(steps)
    )
    trace = opened(HEAD + body + TAIL)
    assert commands(trace, "queue", "queued", "submitted", "start") == [
        (0, 0, 10_000, 20_000),
        (1, 1000, 11_000, 21_000),
    ]
    assert trace.history.observed.queues == ("Queue 1", "Queue 10")


def test_a_trace_by_kernel_claims_no_queues(opened):
    trace = opened(HEAD + line('"k"', "k", 1, 1, 0) + TAIL)
    assert (trace.history.totals.commands, trace.history.totals.queues_used) == (1, frozenset())
    assert "does not say which queue" in notices(trace)


def test_pytorch_keeps_nanoseconds_and_matches_calls(opened):
    trace = opened(TORCH)
    assert commands(trace, "bytes", "call_start", "call_end", "start", "end") == [(64, 0, 2000, 10_002, 11_502)]
    observed = trace.history.observed
    assert (observed.device, observed.queues, observed.stages[0].kind) == ("Card", ("GPU 1 stream 7",), "download")
    assert observed.wall_time_s == pytest.approx(1.7e9)


def test_following_byte_by_byte_gives_what_the_whole_file_gives(opened, tmp_path):
    whole = opened(HEAD + BODY + TAIL)
    trace, messages = opened("[\n"), []
    for character in (HEAD + BODY + TAIL)[2:]:
        append(tmp_path, character)
        messages += trace.pump()
    assert trace.summary() == whole.summary()
    assert named(trace) == named(whole)
    assert (type(messages[0]), type(messages[-2]), messages[-1]) == (
        ExternalTraceInfo,
        Report,
        Finished(Ending.END_OF_TRACE),
    )
    assert trace.pump() == []


def test_a_replaced_file_ends_the_following(opened, tmp_path):
    trace = opened(HEAD + BODY)
    (tmp_path / "trace.json").write_text((HEAD + BODY * 2).replace('"pid":7', '"pid":8'))
    assert "replaced" in str(trace.pump()[-1].error)
    assert trace.history.totals.commands == 2


def test_skipped_and_clipped_events_are_reported(opened, tmp_path):
    trace = opened(HEAD + BODY + "garbage\n" + line("1.1", "k", 5, -1) + line("1.1", "k", "1e999", 1))
    append(tmp_path, line("1.1", "k", 99, 2))
    trace.pump()
    assert trace.history.totals.commands == 3
    assert "unreadable: 3 events" in notices(trace)
    assert "cut off at 0" in notices(trace)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("time,value\n", "not a trace"),
        (TORCH.encode("utf-16"), "UTF-8"),
        ('{"a": 1}', "not a Chrome trace"),
        ("[1, 2]", "no device commands"),
        ("[]", "no device commands"),
        (TORCH[:-30], "unfinished"),
        (gzip.compress(TORCH.encode(), mtime=0)[:-20], "gzip"),
        (HEAD + line(7, "clFinish", 1, 1) + TAIL, "--chrome-device-timeline"),
        ('{"traceEvents": [], "otherData": {"qmon": {"version": 2}}}', "Upgrade"),
    ],
    ids=lambda value: value if len(value) < 25 else "file",
)
def test_bad_files_get_a_clear_error(opened, content, words):
    with pytest.raises(BadInput, match=words):
        opened(content)


def test_limits(opened, monkeypatch):
    monkeypatch.setattr(chrome_import, "MAX_STAGES", 1)
    trace = opened(HEAD + BODY + line("1.1", "third", 200, 1) + TAIL)
    assert (trace.history.totals.commands, len(trace.history.stages)) == (3, 3)  # and one for host calls
    monkeypatch.setattr(chrome_file, "MAX_BYTES", 2000)
    for text in (HEAD + "\n" * 10**6, TORCH + " " * 3000):
        with pytest.raises(BadInput, match="limit"):
            opened(gzip.compress(text.encode()))


def test_all_of_a_file_is_kept_past_the_row_cap(opened, monkeypatch):
    monkeypatch.setattr("qmon.programs.traces.external.MAX_ROWS", 10)
    trace = opened(HEAD + "".join(line("1.1", "k", at, 1) for at in range(5000)) + TAIL)
    assert sum(len(piece.commands) for piece in trace.detail(0, 10**9)) == 5000


ODD = [
    "-1",
    "0",
    "1e400",
    "1e-400",
    "9" * 19,
    "2" + "0" * 18,
    "70000",
    "null",
    '"NaN"',
    '"x"',
    "[]",
    "{}",
    "1.5",
    "true",
]


def test_an_export_of_qmons_own_run_takes_no_period(run, tmp_path):
    export_rows(run(workload="copy", records=2, buffers=1), tmp_path / "own.json")
    with pytest.raises(BadInput, match="own deadline"):
        open_trace(tmp_path / "own.json", Acquisition(1000, 2))


def test_damaged_files_open_or_get_a_clear_error(opened, run, tmp_path):
    export_rows(run(workload="copy", records=2, buffers=1), tmp_path / "own.json")
    export_rows(opened(torch_trace(steps=5)), tmp_path / "program.json")
    seeds = [HEAD + BODY + TAIL, TORCH, *((tmp_path / name).read_text() for name in ("own.json", "program.json"))]
    rng, outcomes = random.Random(6), set()
    for _ in range(300):
        text = rng.choice(seeds)
        for _ in range(rng.randint(1, 3)):
            value = rng.choice(list(re.finditer(r'(?<=:) ?(-?[\d.]+|"[^"]*")', text)))
            text = text[: value.start()] + rng.choice(ODD) + text[value.end() :]
        data = bytearray(text.encode())
        if rng.random() < 0.3:
            at = rng.randrange(len(data))
            data[at : at + rng.choice([1, 9, 9999])] = rng.randbytes(rng.randint(0, 2))
        try:
            trace = opened(bytes(data))
        except BadInput:
            outcomes.add("refused")
            continue
        outcomes.add("opened")
        json.dumps(trace.summary(), allow_nan=False)
        piece = trace.history.slice(0, trace.history.now_ns)
        assert len(piece.commands) == trace.history.totals.commands
        assert 0 <= measure_load(piece).busy <= 1
        explain(piece)
        export_rows(trace, tmp_path / rng.choice(["out.csv", "out.json"]))
    assert outcomes == {"opened", "refused"}


def torch_trace(call=None, kernel=None, category="cuda_runtime", frame="main", name="scale", steps=1):
    events = [{"ph": "X", "cat": "python_function", "name": "FRAME", "tid": 9, "ts": 90, "dur": -1}]
    for step in range(steps):
        start, number = 100 + 1000 * step, {"correlation": step}
        for cat, label, tid, ts, dur, args in (
            (category, "launch", 9, start, 5, number | (call or {})),
            ("kernel", name, 7, start + 10, 490, number | (kernel or {})),
            (category, "cudaDeviceSynchronize", 9, start + 6, 499, {}),
        ):
            events.append({"ph": "X", "cat": cat, "name": label, "tid": tid, "ts": ts, "dur": dur, "args": args})
    return json.dumps({"traceEvents": events}, indent=1).encode().replace(b"FRAME", frame.encode("latin-1"))


@pytest.mark.parametrize(
    "written",
    [
        {"call": {"stream": "0x0"}, "kernel": {"stream": 7}},  # ROCm
        {"kernel": {"sycl queue": 7}, "category": "xpu_runtime"},
        {"category": "privateuse1_runtime"},
        {"category": "Runtime"},
        {"kernel": {"blocks per SM": float("inf"), "est. achieved occupancy %": float("nan")}},
        {"frame": r"lab\scan.py(3): C:\users\udder \ud800"},
        {"frame": "a\ttab, \x1b and caf\xe9"},
    ],
    ids=str,
)
def test_pytorch_of_any_vendor_and_with_any_text_in_unused_events(opened, written):
    trace = opened(torch_trace(**written))
    assert commands(trace, "call_start", "call_end", "start") == [(0, 5000, 10_000)]
    assert (trace.history.observed.queues, notices(trace)) == (("GPU 0 stream 7",), "")


def test_escapes_that_are_right_stay_as_they_are(opened):
    assert opened(torch_trace(name='a\\s "é" 😀')).history.stages[0].name == 'a\\s "é" 😀'


def test_an_imported_trace_gets_its_rate_its_advice_and_a_stated_deadline(opened, tmp_path):
    summary = opened(torch_trace(steps=20)).summary()
    (advice,) = summary["advice"]
    assert (summary["records_per_s"], advice["cause"]) == (pytest.approx(1000), "blocking")
    assert "cudaDeviceSynchronize blocks for" in advice["evidence"]
    assert advice["predicted_records_per_s"] == pytest.approx(2000, rel=0.05)
    paced = open_trace(tmp_path / "trace.json", Acquisition(1_000_000, 3)).summary()
    assert paced["headroom"] == pytest.approx(0.75, abs=0.01)


def test_a_large_trace_is_read_by_a_child_process_in_parts(tmp_path):
    body = "".join(line("1.1", "k", 2 * at, 1) for at in range(45_000))
    (path := tmp_path / "trace.json").write_text(HEAD + body + TAIL)
    with closing(open_trace(path, waits=False)) as trace:
        assert not trace.history.totals.commands
        sizes = []
        while not trace.history.finished:
            sizes += (len(message.commands) for message in trace.pump(1) if isinstance(message, Report))
        assert (max(sizes), sum(sizes), trace.history.busy_ns) == (10_000, 45_000, 45_000_000)
        assert trace.summary()["records_per_s"] == pytest.approx(500_000)
    path.write_text('{"traceEvents": [' + body)
    with closing(open_trace(path, waits=False)) as trace:
        while not trace.history.finished:
            trace.pump(1)
        assert "unfinished" in str(trace.history.finished.error)


def test_the_threads_of_a_trace_are_kept_and_share_a_loop_if_they_share_its_stream(tmp_path):
    """As PyTorch's backward pass, which has a thread of its own."""
    events = []
    for number in range(40):
        name, tid = ("backward", 12) if number % 2 else ("forward", 11)
        common = {"ph": "X", "pid": 0, "ts": 1000 + 100 * number, "args": {"correlation": number, "stream": 7}}
        events.append(common | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "tid": tid, "dur": 5})
        events.append(common | {"cat": "kernel", "name": name, "tid": 7, "dur": 90})
    (tmp_path / "a.json").write_text(json.dumps({"traceEvents": events}))
    summary = open_trace(tmp_path / "a.json").summary()
    assert [(loop["records"], loop["threads"]) for loop in summary["loops"]] == [(20, [0, 1])]
    assert summary["cycle_commands"] == 2
