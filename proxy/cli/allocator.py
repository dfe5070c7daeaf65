"""Suiting the C library's allocator to a server of large requests."""

import ctypes
import platform

# glibc's names for its settings, from malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
KEPT_FREE_BYTES, OWN_PAGES_FROM_BYTES = 16 << 20, 4 << 20
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """glibc gives a freed body's pages back at once, and the next body then faults each of them in again."""
    if _glibc:
        _glibc.mallopt(M_TRIM_THRESHOLD, KEPT_FREE_BYTES)
        _glibc.mallopt(M_MMAP_THRESHOLD, OWN_PAGES_FROM_BYTES)
        _glibc.mallopt(M_ARENA_MAX, 1)  # threads take turns anyway, and each arena keeps free memory of its own


def release_freed_memory() -> None:
    if _glibc:
        _glibc.malloc_trim(0)
