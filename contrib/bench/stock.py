"""Test parameters and requests. They are made once, and kept for later calls."""

import asyncio
import os
import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import disk
from rows import GIB, File, Place, Run
from steps import Failure, command, each, say, step, together

# The most that `dev params` takes for a large circuit.
RAM_TO_MAKE = 24 * GIB
# What a daemon takes beside the parameters that it streams, with its safety margin.
RAM_TO_PROVE = 12 * GIB


def available_ram() -> int:
    words = Path("/proc/meminfo").read_text().split()
    return int(words[words.index("MemAvailable:") + 1]) << 10


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


@dataclass
class Stock:
    binary: Path
    disk: Path
    tmpfs: Path
    on_cpu: bool
    may_delete: bool

    def folder(self, file: File) -> Path:
        """It holds the bases and the key, and gets this name only once it is whole."""
        return (self.tmpfs if file.place is Place.TMPFS else self.disk) / "params" / file.name

    def bases(self, file: File) -> Path:
        return max(self.folder(file).iterdir(), key=lambda path: path.stat().st_size)

    def request(self, circuit: str, seed: int) -> Path:
        return self.tmpfs / "requests" / f"{circuit}-{seed}.json"

    async def provide(self, run: Run, later: list[Run], requests: Callable[[Run], Counter[str]]) -> None:
        """Makes or copies all that is missing side by side, and then warms or cools the run's files."""
        for root in (self.disk, self.tmpfs):
            for draft in root.glob("params/*.draft"):
                shutil.rmtree(draft)
        missing = {file: self.other_copy(file) for file in run.files if not self.folder(file).exists()}
        needed = {self.folder(file) for it in [run, *later] for file in it.files} | {*filter(None, missing.values())}
        sizes = {file: size_of(source) if source else file.expected_bytes for file, source in missing.items()}
        in_tmpfs = sum(size for file, size in sizes.items() if file.place is Place.TMPFS)
        makers = sum(1 for file, source in missing.items() if not source and file.expected_bytes)

        for root, size in [(self.disk, sum(sizes.values()) - in_tmpfs), (self.tmpfs, in_tmpfs)]:
            if lack := self.make_room(root, size, needed):
                raise Failure(f"{root} lacks {lack / GIB:.1f} GiB: see --make-room, or choose fewer rows")
        if lack := self.make_room(None, in_tmpfs + min(makers, 1) * RAM_TO_MAKE, needed):
            raise Failure(f"making the files lacks {lack / GIB:.1f} GiB of RAM: see --make-room, or choose fewer rows")
        width = 1 if available_ram() < in_tmpfs + makers * RAM_TO_MAKE else len(run.files)

        async def make_requests() -> None:
            await self.make_requests(requests(run))
            # Making a large file leaves cores idle. A later run reports its own failure.
            for it in later if makers else []:
                with suppress(Failure):
                    await self.make_requests(requests(it))

        await together([each(missing.items(), width, self.fetch), make_requests()])

        needed = {self.folder(file) for it in [run, *later] for file in it.files}
        if lack := self.make_room(None, self.ram_wanted(run), needed):
            say(f"WARNING: the rig may lack {lack / GIB:.1f} GiB of RAM, so check its placement: see --make-room")
        for file in run.files:
            if file.place is not Place.TMPFS:
                with step(f"put {file.name} {file.place.value}"):
                    bases = self.bases(file)
                    await (asyncio.to_thread(disk.drop, bases) if file.place is Place.COLD else disk.warm(bases))

    def ram_wanted(self, run: Run) -> int:
        size = size_of(self.folder(run.rig.file))
        streamed = max(0, size - int(run.rig.vram_gib * GIB)) if run.rig.vram_gib else 0
        limit = run.rig.ram_gib or run.rig.budget_gib
        daemon = int(limit * GIB) if limit else streamed + min(size, RAM_TO_PROVE)
        return daemon + (size if run.rig.file.place is Place.CACHED else 0)

    def other_copy(self, file: File) -> Path | None:
        return next((it for root in (self.disk, self.tmpfs) if (it := root / "params" / file.name).exists()), None)

    def make_room(self, root: Path | None, size: int, needed: set[Path]) -> int:
        """Returns the bytes that are still lacking in that folder, or with None in RAM."""

        def lack() -> int:
            return max(0, size - (shutil.disk_usage(root).free if root else available_ram()))

        spare = set((root or self.tmpfs).glob("params/*")) - needed if self.may_delete else set()
        for folder in sorted(spare, key=size_of):
            if lack():
                with step(f"delete {folder}"):
                    shutil.rmtree(folder)
        return lack()

    async def fetch(self, wanted: tuple[File, Path | None]) -> None:
        file, source = wanted
        draft = self.folder(file).with_suffix(".draft")
        draft.mkdir(parents=True)
        try:
            with step(f"{'copy' if source else 'make'} {self.folder(file)}"):
                if source:
                    await together(disk.copy(path, draft / path.name) for path in source.iterdir())
                else:
                    flags = ["--prepared"] * file.prepared + ["--backend", "cpu"] * self.on_cpu
                    make = ["dev", "params", "--circuit", file.circuit, "--out", draft, *flags]
                    await command(self.binary, *make, seconds=1800)
                # Writing back later would disturb a measurement.
                await asyncio.to_thread(os.sync)
            draft.rename(self.folder(file))
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    async def make_requests(self, counts: Counter[str]) -> None:
        async def make(wanted: tuple[str, int]) -> None:
            circuit, seed = wanted
            draft = self.request(circuit, seed).with_suffix(".draft")
            make = ["dev", "request", "--circuit", circuit, "--seed", seed, "--out", draft]
            await command(self.binary, *make, seconds=300)
            draft.rename(self.request(circuit, seed))

        wanted = [(circuit, seed) for circuit, count in counts.items() for seed in range(1, count + 1)]
        if missing := [it for it in wanted if not self.request(*it).exists()]:
            (self.tmpfs / "requests").mkdir(exist_ok=True)
            with step(f"make {len(missing)} requests"):
                await each(missing, len(os.sched_getaffinity(0)), make)

    def link(self, run: Run, folder: Path) -> None:
        """Makes a folder of parameters that has the run's files and no others."""
        folder.mkdir()
        for name, path in {path.name: path for file in run.files for path in self.folder(file).iterdir()}.items():
            (folder / name).symlink_to(path)
