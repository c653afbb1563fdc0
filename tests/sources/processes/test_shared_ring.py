"""Both writers against the reader, with no engine."""

import errno
import os
import random
import re
import stat
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from qmon import ring
from qmon.model.errors import BadInput, Failure
from qmon.model.samples import DTYPES, SampleFormat
from qmon.ring import Writer
from qmon.sources.processes.shared_ring import RingReader
from tests.notices import news_of
from tests.sources.programs import compile_c
from tests.systems import WINDOWS, posix_only

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the ring's file is not its memory")


class InPython:
    def __init__(self, name, record_bytes, slots, **more):
        self.writer = Writer(name, record_bytes, slots, **more)
        self.publish, self.close = self.writer.publish, self.writer.close

    def claim(self, value):
        if (slot := self.writer.claim()) is not None:
            slot[:] = value
        return slot is not None

    def has_reader(self):
        return self.writer.wait_for_reader(0)

    def kill(self):
        """All that the system does for a killed process."""
        self.writer._finish.detach()
        self.writer._file.close()


class InC:
    def __init__(self, program, name, record_bytes, slots, dtype="i16", channels=1, shape=(0, 0), sample_rate=0):
        command = [program, name, record_bytes, slots, dtype, channels, *shape, sample_rate]
        self.process = subprocess.Popen(map(str, command), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        if error := int(self.process.stdout.readline()):
            self.close()
            raise ValueError if error == errno.EINVAL else OSError(error, os.strerror(error))

    def _order(self, letter, value=0):
        print(letter, value, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())

    def claim(self, value):
        return bool(self._order("c", value))

    def publish(self):
        if self._order("p"):
            raise RuntimeError

    def has_reader(self):
        return bool(self._order("w"))

    def close(self):
        if not self.process.stdout.closed:
            self.process.communicate()

    def kill(self):
        self.process.kill()
        self.close()


def send(writer, *values):
    """Returns how many were dropped."""
    dropped = 0
    for value in values:
        if writer.claim(value):
            writer.publish()
        else:
            dropped += 1
    return dropped


class Reader(RingReader):
    now_ns = 0

    def __init__(self, settings):
        super().__init__(settings, clock=lambda: self.now_ns)

    def begin(self):
        assert self.wait_until_ready(0)
        self.taken = self.start()
        return self

    def kill(self):
        """All that the system does for a killed process."""
        self._closed = True
        self._file.close()

    def story(self, release=True):
        """Each record's value, with "lost" for each drop and "gap" for each other break."""
        story = []
        for span in self.take():
            story += ["lost"] * span.dropped + ["gap"] * span.after_gap
            story += [self.value(position) for position in range(span.position, span.position + span.count)]
            assert span.position == self.taken and span.position % self.slots + span.count <= self.slots
            self.taken += span.count
        if release:
            self.release(self.taken)
        return story

    def value(self, position):
        record_bytes = self.info.record_frames * self.info.format.frame_bytes
        [value] = set(self.records[position % self.slots * record_bytes :][:record_bytes].tolist())
        return value


@pytest.fixture(scope="module")
def puppet(tmp_path_factory):
    flags = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror"]
    return compile_c(Path(__file__).with_name("puppet.c"), tmp_path_factory.mktemp("c"), *flags)


@pytest.fixture
def name():
    yield (name := f"test-{uuid.uuid4().hex}")
    assert not ring.path_of(name).exists()


@pytest.fixture(params=["python", "c"])
def writer(request, name):
    writers = []

    def writer(record_bytes=64, slots=4, name=name, **more):
        if request.param == "c":
            writers.append(InC(request.getfixturevalue("puppet"), name, record_bytes, slots, **more))
        else:
            writers.append(InPython(name, record_bytes, slots, **more))
        return writers[-1]

    yield writer
    for one in writers:
        one.close()


@pytest.fixture
def reader(name, settings):
    readers = []

    def reader(**options):
        readers.append(Reader(settings(source=f"shm:{name}", **options)))
        return readers[-1]

    yield reader
    for one in readers:
        one.close()


def overwrite(name, offset, data):
    file = ring.RingFile(ring.path_of(name))
    os.lseek(file.descriptor, offset, os.SEEK_SET)
    os.write(file.descriptor, data)
    file.close()


def close_beside(source, writer):
    """On Windows a closing writer waits for the reader to map the ring, so the reader must be polling."""
    with ThreadPoolExecutor(1) as pool:
        closed = pool.submit(writer.close)
        assert not WINDOWS or source.wait_until_ready(60)
        closed.result()


def test_the_format_comes_from_the_writer(writer, reader):
    writer(6 * 10 * 2 * 4, 5, dtype="cu16", channels=2, shape=(6, 10), sample_rate=48000)
    source = reader(record_size="1MiB").begin()
    info = source.info
    assert (info.format, info.shape, info.record_frames) == (SampleFormat("cu16", 2), (6, 10), 60)
    assert (info.sample_rate, source.slots, source.records.ctypes.data % 4096) == (48000, 5, 0)


def test_every_sample_type_of_qmon_is_known():
    for dtype in DTYPES:
        frame_bytes = SampleFormat(dtype, 3).frame_bytes
        assert ring.Layout(2 * frame_bytes, 1, dtype, 3, (1, 2), 0).dtype == dtype


def test_a_writer_that_came_and_went_while_qmon_waited_is_not_missed(writer, reader):
    source = reader()
    assert not source.wait_until_ready(0)
    brief = writer()
    send(brief, 1, 2)
    close_beside(source, brief)
    assert source.begin().story() == [1, 2]
    with pytest.raises(EOFError):
        source.take()


def test_drops_before_qmon_was_ready_are_no_loss(writer, reader):
    first = writer()
    assert send(first, *range(4)) == 0
    source = reader().begin()
    assert send(first, *range(4, 11)) == 7 and not first.has_reader()
    assert source.story() == [0, 1, 2, 3] and first.has_reader()
    assert send(first, *range(11, 17)) == 2
    assert source.story() == ["gap", 11, 12, 13, 14, "lost", "lost"]
    assert "dropped 7 record" in news_of(source)[0]


def test_a_full_ring_whose_writer_has_dropped_newer_records_is_skipped(writer, reader):
    first = writer()
    assert send(first, *range(10)) == 6
    source = reader()
    source.now_ns = time.perf_counter_ns() + 20 * 10**9
    source.begin()
    assert first.has_reader() and send(first, 10, 11) == 0
    assert source.story() == [10, 11] and not source.losses
    skipped, dropped = (notice.text for notice in source.news())
    assert re.search(r"skipped 4 records .* 2\d(\.\d+)? s old", skipped) and "dropped 6 records" in dropped


def test_the_next_run_counts_what_a_killed_reader_did_not_report(writer, reader):
    first = writer()
    killed = reader().begin()
    send(first, 1, 2, 3)
    killed.story()
    killed.mark_reported(1, 0)
    killed.kill()
    assert send(first, *range(4, 10)) == 2
    source = reader().begin()
    assert source.story() == [] and source.losses == {"abandoned": 2 + 4 + 2}
    source.close()
    assert not reader().begin().losses


def test_early_drops_are_a_loss_if_qmon_was_there_first(writer, reader):
    source = reader()
    first = writer()
    assert send(first, *range(6)) == 2
    assert source.begin().story() == [0, 1, 2, 3, "lost", "lost"]
    send(first, 6)
    assert source.story() == [6] and "call wait_for_reader" in news_of(source)[-1]


def test_a_reader_that_cannot_catch_up_is_not_excused_for_long(writer, reader):
    send(first := writer(), *range(4))
    source = reader().begin()
    source.now_ns += 10**9
    assert source.story(release=False) == [0, 1, 2, 3]
    send(first, 4)
    assert source.story() == ["lost"]


@pytest.mark.parametrize("end", ["close", "kill"])
def test_the_last_drops_are_counted(writer, reader, end):
    first = writer(slots=2)
    source = reader().begin()
    send(first, *range(5))
    getattr(first, end)()
    assert source.story() == [0, 1, "lost", "lost", "lost"]


def test_every_record_is_delivered_or_counted_in_its_place(writer, reader):
    choose, first = random.Random(0), writer(slots=7)
    source, sent, told = reader().begin(), [], []
    released = 0
    for _ in range(200):
        for _ in range(choose.randrange(6)):
            value = len(sent) % 251
            sent.append("lost" if send(first, value) else value)
        if choose.random() < 0.5:
            told += source.story(release=False)
        source.release(released := choose.randint(released, source.taken))
    assert told + source.story() == sent and 20 < sent.count("lost") < len(sent) - 20


def test_a_restarted_writer_leaves_the_slots_that_qmon_still_reads(writer, reader):
    first = writer()
    source = reader().begin()
    send(first, 1, 2, 3)
    assert source.story(release=False) == [1, 2, 3]
    first.claim(99)
    first.kill()
    source.now_ns += 10**9
    assert source.take() == [] and "without closing" in news_of(source)[0]
    second = writer()
    assert second.has_reader() and send(second, 4, 5) == 1
    assert [source.value(position) for position in range(3)] == [1, 2, 3]
    assert source.story() == ["gap", 4, "lost"]


@pytest.mark.parametrize("other", [{"record_bytes": 128}, {"dtype": "u16"}, {"slots": 8}])
def test_a_writer_that_comes_back_in_another_format_ends_the_run_after_the_old_records(writer, reader, other):
    first = writer()
    source = reader().begin()
    send(first, 1, 2)
    first.kill()
    send(writer(**other), 7)
    assert source.story() == [1, 2]
    source.now_ns += 10**9
    with pytest.raises(Failure, match="restarted with another format"):
        source.take()
    assert reader().begin().story() == [7]


def test_only_a_looping_run_goes_on_to_the_next_writer(writer, reader):
    source = reader(loop=True)
    for value in (1, 2):
        send(one := writer(), value)
        close_beside(source, one)
    assert source.begin().story() == [1, "gap", 2] and source.take() == []
    source.close()
    source = reader()
    for value in (3, 4):
        send(one := writer(), value)
        close_beside(source, one)
    assert source.begin().story() == [3]
    with pytest.raises(EOFError):
        source.take()


def test_a_second_run_carries_on_where_the_first_left_off(writer, reader):
    first = writer()
    source = reader().begin()
    send(first, 1, 2)
    source.story()
    source.close()
    assert not first.has_reader() and send(first, *range(3, 7)) == 0
    assert reader().begin().story() == [3, 4, 5, 6]


def test_a_killed_writers_file_blocks_neither_side(writer, reader):
    for next_is_reader in (True, False):
        send(killed := writer(), 1)
        killed.kill()
        source = reader() if next_is_reader else None
        assert not (source and source.wait_until_ready(0))
        send(fresh := writer(slots=2), 2)
        source = source or reader()
        assert source.begin().story() == [2]
        source.close()
        fresh.close()


@posix_only("Windows has no fork")
def test_the_forked_child_of_a_killed_writer_does_not_block_the_next(writer, reader, name):
    code = (
        f"import os, sys; from qmon.ring import Writer; ring = Writer({name!r}, 64, 4)\n"
        "if os.fork(): os._exit(0)\n"
        "ring.claim()[:] = 1; ring.publish(); print(flush=True); sys.stdin.read()"
    )
    source = reader()
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as killed:
        killed.stdout.readline()
        killed.wait()
        send(writer(), 2)
        assert source.begin().story() == [1, "gap", 2]


def test_a_second_writer_or_reader_is_refused_and_harms_nothing(writer, reader):
    first, source = writer(), reader().begin()
    with pytest.raises(FileExistsError):
        writer(slots=8)
    with pytest.raises(Failure, match="Another qmon reads"):
        reader()
    send(first, 1)
    assert first.has_reader() and source.story() == [1]


def test_a_waiting_reader_survives_the_removal_of_its_file(writer, reader, name):
    source = reader()
    ring.path_of(name).unlink()
    send(writer(), 1)
    assert source.begin().story() == [1]


def remove_file(name):
    """Frees the name at once. Older Windows, and Wine, keep a deleted file's name while the file is open."""
    path = ring.path_of(name)
    path.rename(path.with_suffix(".removed")).unlink()


def pass_a_file_check():
    time.sleep(0.11)


def test_a_writer_whose_file_is_removed_can_be_found_again(writer, reader, name):
    sender = writer()
    send(sender, 1)
    remove_file(name)
    pass_a_file_check()
    send(sender, 2)
    source = reader().begin()
    send(sender, 3)
    assert source.story() == [2, 3]


def test_a_writer_that_waits_for_a_reader_replaces_its_file_too(writer, reader, name):
    sender = writer()
    remove_file(name)
    assert not sender.has_reader()
    reader().begin()
    assert sender.has_reader()


def test_a_removed_ring_is_kept_while_it_is_read(writer, reader, name):
    sender = writer()
    first = reader().begin()
    remove_file(name)
    pass_a_file_check()
    send(sender, 1)
    assert first.story() == [1]
    first.close()
    second = reader()
    pass_a_file_check()
    send(sender, 2)
    assert second.begin().story() == [2]


def test_a_writer_leaves_the_name_to_one_that_took_it_meanwhile(writer, reader, name):
    first = writer()
    remove_file(name)
    second = writer()
    source = reader().begin()
    pass_a_file_check()
    send(first, 1)
    send(second, 2)
    assert source.story() == [2]


def test_a_writer_counts_its_drops_across_a_removal(name):
    with Writer(name, 64, 1) as writer:
        writer.claim()
        writer.publish()
        assert writer.claim() is None
        remove_file(name)
        writer.wait_for_reader(0)
        assert (writer.claim() is not None, writer.dropped) == (True, 1)


def test_any_damaged_byte_of_the_description_is_refused(reader, name):
    with Writer(name, 64, 4):
        with ring.path_of(name).open("rb", buffering=0) as file:
            whole = file.read(ring.DESCRIPTION_BYTES)
        for offset, byte in enumerate(whole):
            overwrite(name, offset, bytes([byte ^ 0x10]))
            with pytest.raises(BadInput, match="version 17" if offset == 8 else "damaged"):
                reader()
            overwrite(name, 0, whole)


def test_a_damaged_ring_with_no_writer_is_refused_only_once(reader, name):
    ring.path_of(name).write_bytes(b"not a ring")
    with pytest.raises(BadInput, match="damaged"):
        reader()
    assert not reader().wait_until_ready(0)


@pytest.mark.parametrize(
    "word, value",
    [(2, 1), (ring.PUBLISHED, 0), (ring.PUBLISHED, 5), (ring.PUBLISHED, 1 << 63), (ring.DROPPED, 1 << 60),
     (ring.RELEASED, 0), (ring.CLOSED, 64), (ring.LABELS + 2 * ring.LABEL_WORDS, 77)],
)  # fmt: skip
def test_damage_during_a_run_ends_it(reader, name, word, value):
    first = InPython(name, 64, 4)
    source = reader().begin()
    send(first, 1, 2)
    source.story()
    send(first, 3)
    first.writer._words[word] = value
    with pytest.raises(Failure, match="damaged"):
        source.take()
    first.close()


@linux_only
@pytest.mark.parametrize("length", [0, 8192])
def test_a_file_that_is_cut_short_does_not_crash_the_reader(reader, name, length):
    with Writer(name, 64, 4):
        source = reader().begin()
        os.truncate(ring.path_of(name), length)
        with pytest.raises(Failure, match="truncated"):
            source.take()
        assert not source.records.any()
        source.close()
        os.truncate(ring.path_of(name), 8192)
        with pytest.raises(BadInput, match="damaged"):
            reader()


@pytest.mark.parametrize(
    "bad",
    [{"name": "a/b"}, {"name": ""}, {"slots": 0}, {"slots": 2**20 + 1}, {"record_bytes": 63}, {"dtype": "int16"},
     {"channels": 3}, {"shape": (4, 4)}, {"sample_rate": -1}, {"sample_rate": np.nan}],
    ids=str,
)  # fmt: skip
def test_a_bad_format_is_refused(writer, bad):
    with pytest.raises(ValueError):
        writer(**bad)


def test_publishing_needs_a_claim(writer):
    send(first := writer(), 1)
    with pytest.raises(RuntimeError):
        first.publish()


def test_a_ring_that_does_not_fit_is_refused_and_qmon_waits_on(writer, reader):
    source = reader()
    with pytest.raises(OSError, match=r"No space|memory|Not enough space|Cannot make a ring"):
        writer(1 << 30, 1 << 20)
    send(writer(), 1)
    assert source.begin().story() == [1]


@linux_only
def test_a_ring_is_private_unless_a_folder_is_named(writer, name, tmp_path, monkeypatch):
    first = writer()
    assert stat.S_IMODE(ring.path_of(name).stat().st_mode) == 0o600
    first.close()
    monkeypatch.setenv("QMON_RING_DIR", str(tmp_path))
    writer()
    assert stat.S_IMODE((tmp_path / f"qmon-{name}.ring").stat().st_mode) == 0o660


def test_both_sides_find_a_folder_whose_name_is_not_ascii(writer, reader, tmp_path, monkeypatch):
    (folder := tmp_path / "Müller µ").mkdir()
    monkeypatch.setenv("TMP" if WINDOWS else "QMON_RING_DIR", str(folder))
    send(writer(), 1)
    assert reader().begin().story() == [1] and len(list(folder.iterdir())) == 1


def test_the_writer_needs_only_numpy(name):
    code = (
        f"import sys, numpy; before = set(sys.modules); from qmon.ring import Writer; ring = Writer({name!r}, 64); "
        "print(*{module.split('.')[0] for module in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert set(loaded) <= {"qmon", "numpy"}
