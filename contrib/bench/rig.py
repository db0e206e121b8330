"""Limits the card, the RAM and the cores. Each limit is lifted at the end of its block."""

import ctypes
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from rows import GIB
from steps import Failure, step, until

MIB = 1 << 20
# An idle card has only our own context on it, which takes about 0.5 GiB.
MOST_USED_WHEN_IDLE = 3 * GIB // 2
VRAM_TOLERANCE = 64 * MIB


class Card:
    """CUDA's first card. This process holds the VRAM that the daemon may not have."""

    def __init__(self, library: str = "libcuda.so.1") -> None:
        self.cuda = ctypes.CDLL(library)
        self.device = ctypes.c_int()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", ctypes.byref(self.device), 0)

    def call(self, name: str, *arguments: object) -> None:
        if error := self.cuda[name](*arguments):
            raise Failure(f"{name} returned CUDA's error {error}")

    def memory(self) -> tuple[int, int]:
        """The free bytes, and the used ones."""
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value, total.value - free.value

    @asynccontextmanager
    async def idle(self) -> AsyncIterator[None]:
        """A context, once the card is idle: a killed worker takes seconds to give its VRAM back."""
        context = ctypes.c_void_p()
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), self.device)
        try:
            self.call("cuCtxSetCurrent", context)
            await until(lambda: self.memory()[1] <= MOST_USED_WHEN_IDLE, 30, "waiting for an idle card")
            yield
        finally:
            # This destroys the context, and frees all that was allocated in it.
            self.call("cuDevicePrimaryCtxRelease_v2", self.device)

    @asynccontextmanager
    async def leaving(self, gib: float | None) -> AsyncIterator[int]:
        """Leaves so much free, or with None all. Gives the bytes that are held."""
        if gib is None:
            async with self.idle():
                pass
            yield 0
            return
        wanted = int(gib * GIB)
        async with self.idle():
            with step(f"hold all VRAM but {gib:g} GiB"):
                while (excess := self.memory()[0] - wanted) >= 2 * MIB:
                    size = ctypes.c_size_t(min(excess - excess % (2 * MIB), 4 * GIB))
                    self.call("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), size)
            free, held = self.memory()
            if abs(free - wanted) > VRAM_TOLERANCE:
                raise Failure(f"{free / GIB:.2f} GiB of VRAM are free, not {gib:g}")
            yield held
            if (free := self.memory()[0]) > wanted + VRAM_TOLERANCE:
                raise Failure(f"another program gave VRAM back, so the daemon had {free / GIB:.2f} GiB, not {gib:g}")


class Cgroup:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.is_v2 = (folder / "memory.max").exists()

    def limit(self, size: int) -> None:
        if self.is_v2:
            limit, no_swap = "memory.max", {"memory.swap.max": 0}
        else:
            limit, no_swap = "memory.limit_in_bytes", {"memory.swappiness": 0, "memory.memsw.limit_in_bytes": size}
        (self.folder / limit).write_text(str(size))
        for name, value in no_swap.items():
            # A kernel without swap has no such file.
            if (self.folder / name).exists():
                (self.folder / name).write_text(str(value))

    def launcher(self) -> list[object]:
        """The start of a command that joins the group before it allocates anything."""
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', self.folder / "cgroup.procs"]

    def peak_bytes(self) -> int | None:
        """None before Linux 5.19 with version 2."""
        peak = self.folder / ("memory.peak" if self.is_v2 else "memory.max_usage_in_bytes")
        return int(peak.read_text()) if peak.exists() else None


def parent_cgroup(root: Path = Path("/")) -> Path:
    """The group nearest to ours whose children can have a memory limit. The daemon looks under the same mount."""
    mount = root / "sys/fs/cgroup"
    lines = (line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines())
    groups = {controllers: Path(path.lstrip("/")) for _, controllers, path in lines}
    if "memory" in groups:
        own = mount / "memory" / groups["memory"]
        # A container may see its own group at the top.
        return own if own.is_dir() else mount / "memory"
    if not (mount / "cgroup.subtree_control").exists():
        raise Failure(f"no cgroups with a memory controller are mounted at {mount}")
    for group in groups.get("", Path()).parents:
        control = mount / group / "cgroup.subtree_control"
        if control.exists() and "memory" in control.read_text().split():
            return control.parent
    (mount / "cgroup.subtree_control").write_text("+memory")
    return mount


@asynccontextmanager
async def memory_cgroup(gib: float) -> AsyncIterator[Cgroup]:
    folder = parent_cgroup() / f"outrigger-bench-{os.getpid()}"
    folder.mkdir()
    try:
        cgroup = Cgroup(folder)
        cgroup.limit(int(gib * GIB))
        yield cgroup
    finally:
        await until(lambda: not (folder / "cgroup.procs").read_text(), 30, f"waiting for {folder} to empty")
        folder.rmdir()


def split_cores(count: int | None) -> tuple[set[int], set[int]]:
    """The daemon's cores, and the clients'."""
    cores = sorted(os.sched_getaffinity(0))
    if count is None:
        return set(cores), set(cores)
    if count >= len(cores):
        raise Failure(f"the rig needs {count} cores and one for the clients, but there are {len(cores)}: see --cores")
    return set(cores[:count]), set(cores[count:])


@contextmanager
def on_cores(cores: set[int]) -> Iterator[None]:
    """The processes that are started in the block inherit these cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
