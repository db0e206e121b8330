"""The results as Markdown tables, and as raw JSON."""

import json
import tarfile
from dataclasses import asdict
from pathlib import Path

from daemon import Json
from measures import Result
from rows import CARDS, GIB, GRID, Row

ROW_HEADS = ["Row", "Parameters", "Rig", "Measured"]
RESULT_HEADS = ["Time", "Card, a partition", "Peak RAM", "Cgroup's peak", "Peak VRAM", "Placement", "Notes"]


def table(heads: list[str], lines: list[list[str]]) -> str:
    text = ["| " + " | ".join(" ".join(cell.replace("|", "/").split()) for cell in it) + " |" for it in [heads, *lines]]
    return "\n".join([text[0], "|" + "---|" * len(heads), *text[1:]]) + "\n"


def gib(size: float | None) -> str:
    return "" if size is None else f"{size / GIB:.1f} GiB"


def describe(row: Row) -> list[str]:
    rig = row.rig
    files = [f"`{file.circuit}`{', prepared,' * file.prepared} {file.place.value}" for file in row.files]
    limits = [
        rig.imitate and f"`{rig.imitate}`",
        rig.vram_gib and f"{rig.vram_gib:g} GiB of VRAM",
        rig.ram_gib and f"{rig.ram_gib:g} GiB of RAM",
        rig.budget_gib and f"a budget of {rig.budget_gib} GiB",
        rig.cores and f"{rig.cores} cores",
    ]
    return [row.name, "; ".join(files), ", ".join(map(str, filter(None, limits))) or "No limit", row.measure.value]


def placement(it: Json) -> str:
    pinned = it["pinned_bytes"] or 0
    sizes = " + ".join(f"{size / GIB:.1f}" for size in (it["resident_bytes"], pinned, it["streamed_bytes"] - pinned))
    return f"{it['circuit']}: {sizes}{', compact' * it['compact']}"


def time(result: Result) -> str:
    return "FAILED" if result.error or result.seconds is None else f"{result.seconds:.2f} s"


def figures(result: Result) -> list[str]:
    if result.error or not result.status:
        return [time(result), *[""] * (len(RESULT_HEADS) - 2), result.error or ""]
    devices, card = result.status["devices"], result.card_seconds_per_partition
    circuits = [file.circuit for file in result.row.files]
    return [
        time(result),
        "" if card is None else f"{card:.3f} s",
        gib(result.status["memory"]["peak_resident_bytes"]),
        gib(result.cgroup_peak_bytes),
        gib(max(0, devices[0]["peak_used_bytes"] - result.held_vram_bytes)),
        "; ".join(placement(it) for it in devices[0]["placements"] if it["circuit"] in circuits),
        "; ".join([f"{sum(it.accepted for it in result.proofs)} accepted", *result.notes]),
    ]


def markdown(results: list[Result], heading: str) -> str:
    parts = [heading + "\n", table(ROW_HEADS + RESULT_HEADS, [describe(it.row) + figures(it) for it in results])]
    parts.append("A placement is the GiB on the card + streamed from RAM + read from the file.\n")
    times = {it.row.name: time(it) for it in results}
    grid = [
        [f"{card.removesuffix('gb')} GB, {f'{vram:g} GiB' if vram else 'all'}"]
        + [times.get(f"{kind}-{card}", "") for kind in GRID]
        for card, vram in CARDS.items()
    ]
    if grid := [line for line in grid if any(line[1:])]:
        parts.append(table(["Card, and its free VRAM", "PoRep, prepared", "Snap, prepared", "WindowPoSt"], grid))
    return "\n".join(parts)


def save(results: list[Result], heading: str, out: Path) -> None:
    (out / "results.md").write_text(markdown(results, heading))
    (out / "results.json").write_text(json.dumps([asdict(it) for it in results], default=lambda it: it.name, indent=1))


def pack(out: Path, archive: Path) -> None:
    draft = archive.with_name(archive.name + ".draft")
    with tarfile.open(draft, "w:gz", compresslevel=3) as tar:
        tar.add(out, out.name)
    draft.rename(archive)
