"""A daemon on its rig, and the calls that are made to it."""

import asyncio
import json
import os
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rig import Card, Cgroup, memory_cgroup, on_cores, split_cores
from rows import Run
from steps import Failure, child, command, each, step, until, within
from stock import Stock

Json = dict[str, Any]
# The miner that `dev request` makes requests for.
MINER = 1000


@dataclass
class Settings:
    stock: Stock
    card: Card | None
    arguments: list[str]
    environment: dict[str, str]
    proofs: int
    proof_timeout: float


@dataclass
class Proof:
    circuit: str
    seed: int
    sent: float
    received: float
    size: int
    accepted: bool = False

    @property
    def seconds(self) -> float:
        return self.received - self.sent


@dataclass
class Daemon:
    settings: Settings
    run: Run
    folder: Path
    cgroup: Cgroup | None
    held_vram_bytes: int
    seeds: Counter[str] = field(default_factory=Counter)
    proofs: list[Proof] = field(default_factory=list)

    @property
    def address(self) -> str:
        return f"unix://{self.folder}/socket"

    async def call(self, *arguments: object) -> str:
        return await command(self.settings.stock.binary, *arguments, "--connect", self.address)

    async def status(self) -> Json:
        status: Json = json.loads(await self.call("status", "--json"))
        return status

    async def prove(self, circuit: str) -> Proof:
        """Sends a request that this daemon has not seen. Its time leaves out the client's reading of the file."""
        self.seeds[circuit] += 1
        seed, stock = self.seeds[circuit], self.settings.stock
        out = self.folder / f"{circuit}-{seed}.proof"
        prove = ["prove", stock.request(circuit, seed), "--miner", MINER, "--out", out, "--connect", self.address]
        lines = []
        async with (
            child(stock.binary, *prove, stderr=asyncio.subprocess.PIPE) as client,
            within(self.settings.proof_timeout, f"a proof of {circuit}"),
        ):
            assert client.stderr
            async for line in client.stderr:
                lines.append((time.monotonic(), line.decode(errors="replace").strip()))
            if await client.wait():
                raise Failure(f"a proof of {circuit} failed: {lines[-1][1] if lines else client.returncode}")
        times = [at for at, line in lines if line.startswith(("sending the request", "proved in"))]
        if len(times) != 2:
            raise Failure("`prove` did not say when it sent the request and got the proof")
        self.proofs.append(proof := Proof(circuit, seed, times[0], times[1], out.stat().st_size))
        return proof

    async def verify(self) -> None:
        """Asks Filecoin's verifier about every proof that it has not accepted yet."""

        async def verify(proof: Proof) -> None:
            request = self.settings.stock.request(proof.circuit, proof.seed)
            files = ["--proof", self.folder / f"{proof.circuit}-{proof.seed}.proof"]
            files += ["--param-cache", self.folder / "params"]
            await command(self.settings.stock.binary, "dev", "verify", request, "--miner", MINER, *files, seconds=600)
            proof.accepted = True

        await each([it for it in self.proofs if not it.accepted], len(os.sched_getaffinity(0)), verify)


def workers(daemon: int) -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(path.read_text().rpartition(")")[2].split()[1]) == daemon:
                found.append(int(path.parent.name))
    return found


def has_ended(pid: int) -> bool:
    """A process's first thread can be a zombie while another still frees its memory."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True
    return "State:\tZ" in status and "Threads:\t1\n" in status


async def stop(process: asyncio.subprocess.Process) -> None:
    """Kills the daemon, which is quicker than a stop. Its workers die with it."""
    with step("stop the daemon"):
        pids = [process.pid, *workers(process.pid)]
        with suppress(ProcessLookupError):
            process.kill()
        await until(lambda: all(map(has_ended, pids)), 60, "waiting for the daemon's processes to end")


@asynccontextmanager
async def serving(settings: Settings, run: Run, log: Path) -> AsyncIterator[Daemon]:
    """A new daemon that has loaded WinningPoSt and nothing else."""
    rig = run.rig
    daemon_cores, client_cores = split_cores(rig.cores)
    async with AsyncExitStack() as stack:
        with step("set the rig up and start the daemon"):
            # A socket's path must be short.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="outrigger-bench-")))
            settings.stock.link(run, folder / "params")
            (folder / "rig.toml").write_text(f'memory.total_budget = "{rig.budget_gib}GiB"' if rig.budget_gib else "")
            held = await stack.enter_async_context(settings.card.leaving(rig.vram_gib)) if settings.card else 0
            cgroup = await stack.enter_async_context(memory_cgroup(rig.ram_gib)) if rig.ram_gib else None
            daemon = Daemon(settings, run, folder, cgroup, held)

            serve = [*(cgroup.launcher() if cgroup else []), settings.stock.binary, "serve", "--allow-test-params"]
            serve += ["--config", folder / "rig.toml", "--listen", daemon.address, "--param-cache", folder / "params"]
            serve += settings.arguments
            environment = os.environ | settings.environment | {"OUTRIGGER_IMITATE": rig.imitate or ""}
            environment |= {} if settings.card else {"OUTRIGGER_DAEMON_BACKEND": "cpu"}
            if not rig.imitate:
                del environment["OUTRIGGER_IMITATE"]
            with on_cores(daemon_cores), log.open("wb") as out:
                process = await stack.enter_async_context(child(*serve, env=environment, stdout=out, stderr=out))
            stack.push_async_callback(stop, process)
            stack.enter_context(on_cores(client_cores))

            def has_started() -> bool:
                return process.returncode is not None or (folder / "socket").exists()

            await until(has_started, 60, "waiting for the daemon's socket")
            await warmed_up(daemon, process, log)
            if any(os.sched_getaffinity(pid) - daemon_cores for pid in [process.pid, *workers(process.pid)]):
                raise Failure("the daemon or its worker has left its cores")
        yield daemon


async def warmed_up(daemon: Daemon, process: asyncio.subprocess.Process, log: Path) -> None:
    """Waits until the cards have passed their self-test and WinningPoSt is loaded."""
    async with within(120, f"waiting for the daemon to load {daemon.run.winning.circuit}"):
        while process.returncode is None:
            with suppress(Failure):
                circuits = (await daemon.status())["circuits"]
                if any(it["id"] == daemon.run.winning.circuit and it["devices"] for it in circuits):
                    return
            await asyncio.sleep(0.1)
    last = " ".join(log.read_text(errors="replace")[-400:].split())
    raise Failure(f"the daemon ended with {process.returncode}: {last}")
