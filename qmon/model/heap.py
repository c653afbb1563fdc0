"""Keeping a long-lived process as small as what it uses, where the C library is glibc."""

import ctypes
import platform

# For a child's environment. By default each short-lived thread gets a new arena, which stays at its peak size.
FEW_ARENAS = {"MALLOC_ARENA_MAX": "2"}


def return_freed_memory() -> None:
    """glibc keeps freed blocks of under 32 MiB, so the process would stay as large as its largest run."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
