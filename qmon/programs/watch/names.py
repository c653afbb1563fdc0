"""Short names for CUDA's kernels, whose symbols are those of C++."""

import ctypes
import re
import zlib
from functools import lru_cache

_LONGEST = 60
_NAMESPACE = re.compile(r"(\(anonymous namespace\)|\b\w+)::(?=[\w(])")
_INNERMOST_PARENTHESES = re.compile(r"\([^()]*\)( const)?")


def _demangled(symbol: str) -> str:
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.POINTER(ctypes.c_char)
    found = demangle(symbol.encode(), None, None, None)
    if not found:
        return symbol
    text = ctypes.string_at(found).decode(errors="replace")
    ctypes.CDLL(None).free(found)
    return text


@lru_cache(4096)
def kernel_name(symbol: str) -> str:
    """Without its namespaces and parameters. One that is still too long ends in a checksum, to tell it from others."""
    name = symbol
    if symbol.startswith("_Z"):
        name = _NAMESPACE.sub("", _demangled(symbol)).removeprefix("void ")
        while _INNERMOST_PARENTHESES.search(name):
            name = _INNERMOST_PARENTHESES.sub("", name)
        name = name.replace(" >", ">").strip() or symbol
    if len(name) <= _LONGEST:
        return name
    return f"{name[: _LONGEST - 7].rstrip(' ,:')}...{zlib.crc32(symbol.encode()) & 0xFFFF:04x}"
