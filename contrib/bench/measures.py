"""What each kind of row sends to a daemon, and which time it reports."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

import disk
from daemon import Daemon, Json, Proof
from rows import GIB, File, Measure, Place, Row, Run
from steps import Failure, each, within

QUEUED = 4
# Beside sealing: the WindowPoSts after the one that loads the circuit, and the sealing proofs that may be needed.
WINDOW_POSTS = 2
SEALED_BESIDE = 20
# Beside one queue of sealing: the most WinningPoSts, and the pause before each.
WINNING_POSTS = 80
WINNING_PAUSE = 0.5
# In turn: the rounds after the one that loads the circuits.
ROUNDS = 2
PARTITION_BYTES = 192


@dataclass
class Result:
    row: Row
    seconds: float | None = None
    card_seconds_per_partition: float | None = None
    notes: list[str] = field(default_factory=list)
    error: str | None = None
    proofs: list[Proof] = field(default_factory=list)
    cgroup_peak_bytes: int | None = None
    held_vram_bytes: int = 0
    status_before: Json | None = None
    status: Json | None = None


def requests(run: Run, proofs: int) -> Counter[str]:
    """The most requests that the run can send, by circuit."""
    counts = Counter({run.rig.file.circuit: 1})
    for row in run.rows:
        own, others = {
            Measure.FIRST: (0, 0),
            Measure.ALONE: (1, 0),
            Measure.QUEUED: (proofs, 0),
            Measure.WINNING: (QUEUED, WINNING_POSTS),
            Measure.BESIDE: (SEALED_BESIDE, 1 + WINDOW_POSTS),
            Measure.IN_TURN: (1 + ROUNDS, 1 + ROUNDS),
            Measure.AT_ONCE: (1, 1),
        }[row.measure]
        counts[run.rig.file.circuit] += own
        for file in row.others:
            counts[file.circuit] += others
    return counts


def growth(before: Json, after: Json, key: str, figure: str) -> float:
    return float(sum(it[figure] for it in after[key]) - sum(it[figure] for it in before[key]))


async def measure(daemon: Daemon, result: Result) -> None:
    """Fills in the result, as far as it gets."""
    row, file, cache = result.row, result.row.rig.file, daemon.settings.stock.disk / "cache"
    bases, earlier, cached = daemon.settings.stock.bases(file), len(daemon.proofs), set(cache.rglob("*"))
    if file.place is Place.COLD:
        disk.drop(bases)
    result.status_before = before = await daemon.status()
    try:
        if row.measure is Measure.IN_TURN:
            await in_turn(daemon, result)
        elif row.measure is Measure.AT_ONCE:
            await at_once(daemon, result)
        elif row.others:
            await beside_sealing(daemon, result, *row.others)
        else:
            count = daemon.settings.proofs if row.measure is Measure.QUEUED else 1
            await each([file.circuit] * count, QUEUED, daemon.prove)
    finally:
        result.proofs = proofs = daemon.proofs[earlier:]
        result.cgroup_peak_bytes = daemon.cgroup.peak_bytes() if daemon.cgroup else None
        result.held_vram_bytes = daemon.held_vram_bytes
    result.status = after = await daemon.status()
    if len(after["failures"]) > len(before["failures"]):
        raise Failure(f"a job failed: {after['failures'][0]['error']}")

    if not row.others:
        result.seconds = (max(it.received for it in proofs) - min(it.sent for it in proofs)) / len(proofs)
        partitions = sum(it.size for it in proofs) / PARTITION_BYTES
        result.card_seconds_per_partition = growth(before, after, "devices", "busy_seconds") / partitions
        read = growth(before, after, "files", "read_bytes") / len(proofs)
        sent = growth(before, after, "devices", "uploaded_bytes") / len(proofs)
        result.notes.append(f"a proof read {read / GIB:.1f} GiB and sent {sent / GIB:.1f} GiB to the card")
        if file.place is Place.COLD and row.measure is Measure.ALONE:
            rate = await disk.sample_rate(bases)
            result.notes.append(f"that reading alone takes {read / rate:.1f} s at the sampled {rate / 1e9:.2f} GB/s")
    if set(cache.rglob("*")) - cached:
        result.notes.append("the daemon's cache folder was not filled before")
    if retries := after["retries"] - before["retries"]:
        result.notes.append(f"{retries} RETRIES")


def times_of(proofs: list[Proof]) -> str:
    return ", ".join(f"`{it.circuit}` {it.seconds:.1f} s" for it in proofs)


async def in_turn(daemon: Daemon, result: Result) -> None:
    first, *later = [[await daemon.prove(file.circuit) for file in result.row.files] for _ in range(1 + ROUNDS)]
    result.seconds = max(sum(it.seconds for it in proofs) for proofs in later)
    result.notes.append(f"the slower of {' and '.join(map(times_of, later))}, after {times_of(first)}")


async def at_once(daemon: Daemon, result: Result) -> None:
    earlier, circuits = len(daemon.proofs), [file.circuit for file in result.row.files]
    await each(circuits, len(circuits), daemon.prove)
    proofs = daemon.proofs[earlier:]
    result.seconds = max(it.received for it in proofs) - min(it.sent for it in proofs)
    result.notes.append(times_of(proofs))


async def beside_sealing(daemon: Daemon, result: Result, post: File) -> None:
    is_winning = result.row.measure is Measure.WINNING
    circuit = result.row.rig.file.circuit
    sealing = asyncio.create_task(each([circuit] * (QUEUED if is_winning else SEALED_BESIDE), QUEUED, daemon.prove))
    times: list[float] = []
    try:
        if is_winning:
            while not times or (not sealing.done() and len(times) < WINNING_POSTS):
                await asyncio.sleep(WINNING_PAUSE)
                times.append((await daemon.prove(post.circuit)).seconds)
            await sealing
            result.notes.append(f"the slowest of {len(times)}, whose mean is {sum(times) / len(times):.2f} s")
        else:
            for _ in range(1 + WINDOW_POSTS):
                await sealing_advances(daemon, sealing)
                times.append((await daemon.prove(post.circuit)).seconds)
            await require_running(sealing)
            first = times.pop(0)
            later = " and ".join(f"{seconds:.1f} s" for seconds in times)
            result.notes.append(f"the slower of {later}, after a first that loaded the circuit in {first:.1f} s")
        result.seconds = max(times)
    finally:
        # A client that is killed cancels its job.
        sealing.cancel()
        await asyncio.gather(sealing, return_exceptions=True)


async def require_running(sealing: asyncio.Task[None]) -> None:
    if sealing.done():
        await sealing
        raise Failure("sealing ran out of requests before the last WindowPoSt had ended")


async def sealing_advances(daemon: Daemon, sealing: asyncio.Task[None]) -> None:
    """Waits until sealing has the card again, and has finished two more partitions on it."""
    seen: set[tuple[str, int]] = set()
    at_first = None
    async with within(daemon.settings.proof_timeout, "waiting for sealing to advance"):
        while at_first is None or len(seen) < at_first + 2:
            await require_running(sealing)
            await asyncio.sleep(0.1)
            for job in (await daemon.status())["jobs"]:
                seen |= {(job["id"], at) for at, it in enumerate(job["partitions"]) if it["device_seconds"] is not None}
            seen |= {("", index) for index in range(len(daemon.proofs))}
            at_first = len(seen) if at_first is None else at_first
