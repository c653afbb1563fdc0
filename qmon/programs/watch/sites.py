"""The places in a watched program from which its calls come. layer/places.h says how the layer writes them."""

import os
import re
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from qmon.model.program.info import Site

_MAX_SITES = 2000
_MAX_FUNCTION = 80
_NM_TIMEOUT_S = 10
_CUDA_RUNTIME = re.compile(
    r"(^| )(libcudart_static_|__cuda|cudart::|cuda(Launch|Graph|Mem|Malloc|Free|Host|\w+Synchronize))|__device_stub_"
)


@lru_cache(8)
def _functions(path: str) -> list[tuple[int, int, str]]:
    """The start, end and name of each function in a file's symbol tables. `nm` comes with the C compiler."""
    found = []
    for table in ([], ["--dynamic"]):
        with suppress(OSError, subprocess.TimeoutExpired):
            command = ["nm", "--demangle", "--print-size", "--defined-only", *table, "--", path]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_NM_TIMEOUT_S)
            for line in done.stdout.decode(errors="replace").splitlines():
                words = line.split(maxsplit=3)
                if len(words) == 4 and words[2] in ("t", "T", "w", "W"):
                    found.append((int(words[0], 16), int(words[0], 16) + int(words[1], 16), words[3]))
    return found


def _function_at(path: str, address: int) -> str | None:
    for start, end, name in _functions(path):
        if start <= address < end:
            return name.replace("(anonymous namespace)::", "").partition("(")[0].partition("@")[0]
    return None


def _is_of_cuda(function: str, path: str) -> bool:
    """CUDA's runtime may be linked into a program, where each kernel also has a host function of its own name."""
    if _CUDA_RUNTIME.search(function):
        return True
    name = function.partition("<")[0].split()[-1].rpartition("::")[2]
    return any("__device_stub_" in other and f"{len(name)}{name}" in other for _, _, other in _functions(path))


def _in_words(place: bytes) -> str:
    if not place.startswith(b"@"):
        return place.decode(errors="replace")
    digits, _, path = place[1:].partition(b" ")
    addresses = [int(one, 16) for one in digits.split(b",")]
    file = Path(path.decode(errors="replace")).name
    for address in addresses:
        function = _function_at(os.fsdecode(path), address)
        if function and not _is_of_cuda(function, os.fsdecode(path)):
            return f"{function[:_MAX_FUNCTION]} in {file}"
    return f"{file}+0x{addresses[0]:x}" if len(addresses) == 1 else file


class Sites:
    """Gathers the layer's samples of places. A large library's symbols take seconds to read, so a thread does that."""

    def __init__(self) -> None:
        self._reader = ThreadPoolExecutor(1, "qmon symbols")
        self._words: dict[bytes, Future[str]] = {}
        self._sites: dict[tuple[int, bytes], Site] = {}

    def add(self, stage: int, place: bytes, start_ns: int, end_ns: int) -> None:
        site = self._sites.get((stage, place))
        if site is None and len(self._sites) == _MAX_SITES:
            return
        if place not in self._words:
            self._words[place] = self._reader.submit(_in_words, place)
        site = site or Site(stage, "", start_ns, end_ns, 0)
        self._sites[stage, place] = replace(site, until_ns=end_ns, calls_ns=site.calls_ns + end_ns - start_ns)

    def named(self, waits: bool) -> tuple[Site, ...]:
        """Without `waits`, only those whose names are known by now."""
        return tuple(
            replace(site, place=self._words[place].result())
            for (_, place), site in self._sites.items()
            if waits or self._words[place].done()
        )

    def close(self) -> None:
        self._reader.shutdown(wait=False, cancel_futures=True)
