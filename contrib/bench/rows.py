"""The table of rows: what each one measures, and on which rig."""

from dataclasses import dataclass, replace
from enum import Enum

GIB = 1 << 30


class Place(Enum):
    COLD = "on a cold disk"
    CACHED = "in the page cache"
    TMPFS = "in a tmpfs"


class Measure(Enum):
    FIRST = "a restarted daemon's first"
    ALONE = "alone"
    QUEUED = "back to back, four queued"
    WINNING = "the slowest WinningPoSt beside four queued"
    BESIDE = "a WindowPoSt beside four queued"
    IN_TURN = "one of each in turn"
    AT_ONCE = "one of each at once"


@dataclass(frozen=True)
class File:
    """A circuit's parameters."""

    circuit: str
    prepared: bool
    place: Place

    @property
    def name(self) -> str:
        return f"{self.circuit}-{'prepared' if self.prepared else 'unprepared'}"

    @property
    def expected_bytes(self) -> int:
        """The room that making it takes. A small circuit's counts as none."""
        kind, size = self.circuit.split("-")
        unprepared, prepared = {"porep": (44, 41), "snap": (33, 26), "wpost": (57, 57)}.get(kind, (0, 0))
        return (prepared if self.prepared else unprepared) * GIB if size.endswith("g") else 0


@dataclass(frozen=True)
class Rig:
    """A card and a host that prove from one file. None is no limit."""

    file: File
    imitate: str | None = None
    vram_gib: float | None = None
    ram_gib: float | None = None
    cores: int | None = None
    budget_gib: int | None = None


@dataclass(frozen=True)
class Row:
    name: str
    rig: Rig
    measure: Measure
    # What it proves beside the rig's own circuit.
    others: tuple[File, ...] = ()

    @property
    def files(self) -> list[File]:
        return [self.rig.file, *self.others]


POREP = File("porep-32g", True, Place.CACHED)
POREP_COLD = replace(POREP, place=Place.COLD)
SNAP = File("snap-32g", True, Place.TMPFS)
WPOST = File("wpost-32g", False, Place.TMPFS)
WPOST_COLD = replace(WPOST, place=Place.COLD)
# Every daemon has this too, and keeps it loaded.
WINNING = File("winning-32g", False, Place.TMPFS)

# The README's cards: their size as sold, and their free VRAM in GiB.
CARDS = {"8gb": 7.5, "12gb": 11.5, "16gb": 15, "24gb": 23, "80gb": None}
GRID = {"porep": POREP, "snap": SNAP, "wpost": WPOST}


def operators(file: File) -> Rig:
    return Rig(file, "geforce", vram_gib=23, ram_gib=16, cores=4)


def grid(kind: str) -> list[Row]:
    return [Row(f"{kind}-{card}", Rig(GRID[kind], vram_gib=vram), Measure.ALONE) for card, vram in CARDS.items()]


# Rows with the same rig share a daemon, and run in this order. In it, each file is made only once even if the disk has
# room for just one, and the RAM for two.
ROWS = [
    Row("porep-first", Rig(POREP), Measure.FIRST),
    *grid("porep"),
    Row("porep", Rig(POREP), Measure.QUEUED),
    Row("porep-geforce", Rig(POREP, "geforce"), Measure.QUEUED),
    Row("porep-turing", Rig(POREP, "turing"), Measure.QUEUED),
    Row("porep-pcie", Rig(POREP_COLD, "geforce,25GB/s", vram_gib=15, ram_gib=56), Measure.QUEUED),
    *grid("snap"),
    Row("snap", Rig(SNAP), Measure.QUEUED),
    Row("in-turn", Rig(POREP, vram_gib=23, budget_gib=59), Measure.IN_TURN, (SNAP,)),
    Row("porep-unprepared", Rig(File("porep-32g", False, Place.TMPFS)), Measure.QUEUED),
    Row("porep-rig-first", operators(POREP_COLD), Measure.FIRST),
    Row("porep-rig", operators(POREP_COLD), Measure.QUEUED),
    Row("porep-rig-alone", operators(POREP_COLD), Measure.ALONE),
    Row("winning-beside", operators(POREP_COLD), Measure.WINNING, (WINNING,)),
    Row("wpost-beside", operators(POREP_COLD), Measure.BESIDE, (WPOST,)),
    Row("all-24gb", Rig(WINNING, vram_gib=23, ram_gib=15), Measure.AT_ONCE, (POREP_COLD, SNAP, WPOST)),
    Row("all-8gb", Rig(WINNING, vram_gib=7.5, ram_gib=15), Measure.AT_ONCE, (POREP_COLD, SNAP, WPOST)),
    Row("wpost-rig-first", operators(WPOST), Measure.FIRST),
    Row("wpost-rig", operators(WPOST), Measure.ALONE),
    *grid("wpost"),
    Row("wpost", Rig(WPOST), Measure.QUEUED),
    Row("wpost-cold-first", operators(WPOST_COLD), Measure.FIRST),
    Row("wpost-cold", operators(WPOST_COLD), Measure.ALONE),
    Row("wpost-cold-8gb", Rig(WPOST_COLD, vram_gib=7.5, ram_gib=16), Measure.FIRST),
]


@dataclass(frozen=True)
class Run:
    """The chosen rows that one daemon serves."""

    rig: Rig
    rows: list[Row]
    winning: File

    @property
    def files(self) -> list[File]:
        return list(dict.fromkeys([self.rig.file, self.winning, *(file for row in self.rows for file in row.others)]))
