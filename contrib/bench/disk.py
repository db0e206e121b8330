"""Moves large files into and out of the page cache, copies them, and samples a disk's rate."""

import asyncio
import mmap
import os
import random
import time
from collections.abc import Callable, Iterable
from itertools import takewhile
from pathlib import Path

from steps import each, within

READERS = 8
PIECE = 16 << 20
SAMPLE_SECONDS = 3


async def in_threads(offsets: Iterable[int], work: Callable[[int], object], what: str) -> None:
    async with within(1800, what):
        await each(offsets, READERS, lambda offset: asyncio.to_thread(work, offset))


def pieces(path: Path) -> range:
    return range(0, path.stat().st_size, PIECE)


def drop(path: Path) -> None:
    with path.open("rb") as file:
        # Dirty pages would stay.
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def send(source: Path, target: Path, offset: int) -> None:
    with source.open("rb") as reader, target.open("r+b", buffering=0) as writer:
        end = min(offset + PIECE, os.fstat(reader.fileno()).st_size)
        writer.seek(offset)
        while offset < end:
            offset += os.sendfile(writer.fileno(), reader.fileno(), offset, end - offset)


async def warm(path: Path) -> None:
    await in_threads(pieces(path), lambda offset: send(path, Path(os.devnull), offset), f"reading {path}")


async def copy(source: Path, target: Path) -> None:
    with target.open("wb") as file:
        # Parallel writers would otherwise scatter it over the disk. A tmpfs would only spend time on zeros.
        if not is_in_tmpfs(target):
            os.posix_fallocate(file.fileno(), 0, source.stat().st_size)
    await in_threads(pieces(source), lambda offset: send(source, target, offset), f"copying {source}")


async def sample_rate(path: Path) -> float:
    """Bytes a second, when parallel readers take distinct pieces of the file past the page cache."""
    counts: list[int] = []

    def read(offset: int) -> None:
        # Direct reads need an aligned buffer.
        buffer = buffers.pop()
        counts.append(os.preadv(file, [buffer], offset))
        buffers.append(buffer)

    buffers = [mmap.mmap(-1, PIECE, mmap.MAP_PRIVATE) for _ in range(READERS)]
    offsets = random.sample(pieces(path), len(pieces(path)))
    file = os.open(path, os.O_RDONLY | os.O_DIRECT)
    try:
        began = time.monotonic()
        in_time = takewhile(lambda _: time.monotonic() < began + SAMPLE_SECONDS, offsets)
        await in_threads(in_time, read, f"reading {path}")
        return sum(counts) / (time.monotonic() - began)
    finally:
        os.close(file)


def is_in_tmpfs(path: Path) -> bool:
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    kinds = {Path(point): kind for _, point, kind, *_ in mounts}
    return next((kinds[it] == "tmpfs" for it in [path, *path.parents] if it in kinds), False)
