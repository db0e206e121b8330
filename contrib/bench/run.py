#!/usr/bin/env python3
"""Sets up the rigs of the manual's tables, proves on them, and prints the rows as Markdown.

Missing test parameters and requests are made, and kept for later calls. A rig that limits RAM needs root.
"""

import argparse
import asyncio
import os
import shlex
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

import disk
import report
from daemon import Daemon, Settings, serving
from measures import Result, measure, requests
from rig import Card
from rows import ROWS, WINNING, File, Measure, Rig, Row, Run
from steps import Failure, command, say, step
from stock import Stock

TARGET = Path(__file__).resolve().parents[2] / "target"


def pair(text: str) -> tuple[str, str]:
    name, value = text.split("=", 1)
    return name, value


def count(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def path(text: str) -> Path:
    return Path(text).resolve()


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="names, or patterns like 'snap-*gb', in the order to run [default: all]")
    add("--list", action="store_true", help="show the rows, and run nothing")
    add("--binary", type=path, default=TARGET / "release/outrigger", help="[default: target/release/outrigger]")
    add("--disk", type=path, default=TARGET / "bench", metavar="DIR", help="the work folder [default: target/bench]")
    add("--tmpfs", type=path, default="/dev/shm/outrigger-bench", metavar="DIR", help="[default: %(default)s]")
    add("--make-room", action="store_true", help="where room lacks, delete test parameters that no row left needs")
    add("--out", type=path, metavar="DIR", help="for results, logs and timelines [default: a new one in --disk]")
    add("--archive", type=path, metavar="FILE", help="also pack that folder as a .tar.gz, after each row")
    add("--proofs", type=count, default=8, metavar="N", help="the proofs of a back-to-back row [default: 8]")
    add("--timeout", type=count, default=120, metavar="SECONDS", help="for one proof, with its wait [default: 120]")
    add("--serve", type=shlex.split, default=[], metavar="FLAGS", help="for the daemon: --serve='--log-level debug'")
    add("--env", type=pair, action="append", default=[], metavar="NAME=VALUE", help="for the daemon; repeatable")
    add("--imitate", metavar="CARD", help="OUTRIGGER_IMITATE for every row, in place of its own")
    add("--cores", type=count, metavar="N", help="for the rigs that limit the cores, in place of 4")
    add("--swap", type=pair, action="append", default=[], metavar="OLD=NEW", help="a circuit: wpost-32g=wpost-2k")
    add("--cpu", action="store_true", help="use no card, to try the script with small circuits")
    options = parser.parse_intermixed_args()
    for pattern in options.rows:
        if not any(fnmatchcase(row.name, pattern) for row in ROWS):
            parser.error(f"no row is named {pattern}: see --list")
    if "OUTRIGGER_IMITATE" in dict(options.env):
        parser.error("use --imitate, so that the rows say what was imitated")
    return options


def choose(options: argparse.Namespace) -> list[Run]:
    def swapped(file: File) -> File:
        return replace(file, circuit=dict(options.swap).get(file.circuit, file.circuit))

    def adapted(row: Row) -> Row:
        rig = replace(row.rig, file=swapped(row.rig.file), imitate=options.imitate or row.rig.imitate)
        rig = replace(rig, cores=rig.cores and (options.cores or rig.cores))
        rig = replace(rig, imitate=None, vram_gib=None) if options.cpu else rig
        return replace(row, rig=rig, others=tuple(map(swapped, row.others)))

    chosen = [row for pattern in options.rows or ["*"] for row in ROWS if fnmatchcase(row.name, pattern)]
    groups: dict[Rig, list[Row]] = {
        rig: [adapted(row) for row in ROWS if row.rig == rig and row in chosen] for rig in (it.rig for it in chosen)
    }
    for rows in groups.values():
        # Every daemon has a first proof, so that is reported even if no row asks for it.
        if rows[0].measure is not Measure.FIRST:
            rows.insert(0, Row(f"({rows[0].name}, first)", rows[0].rig, Measure.FIRST))
    return [Run(rows[0].rig, rows, swapped(WINNING)) for rows in groups.values()]


@dataclass
class Bench:
    settings: Settings
    heading: str
    out: Path
    archive: Path | None
    results: list[Result] = field(default_factory=list)

    def flush(self) -> None:
        report.save(self.results, self.heading, self.out)
        if self.archive:
            report.pack(self.out, self.archive)

    async def run_all(self, runs: list[Run]) -> None:
        proofs = self.settings.proofs
        for index, run in enumerate(runs):
            name, earlier = run.rows[-1].name, len(self.results)
            try:
                with step(f"all of {name}'s daemon"):
                    await self.settings.stock.provide(run, runs[index + 1 :], lambda it: requests(it, proofs))
                    async with serving(self.settings, run, self.out / f"{name}.log") as daemon:
                        for row in run.rows:
                            await self.run_row(daemon, row, self.out / f"{name}.trace.json")
                            # Without the first proof, the other rows would time the loading.
                            if self.results[earlier].error:
                                raise Failure("the daemon's first proof failed")
            except (Failure, OSError) as error:
                say(f"FAILED {name}: {error}")
                self.results += map(Result, run.rows[len(self.results) - earlier :])
                for result in self.results[earlier:]:
                    result.error = result.error or str(error)
                self.flush()

    async def run_row(self, daemon: Daemon, row: Row, trace: Path) -> None:
        result = Result(row)
        try:
            with step(f"measure {row.name}"):
                await measure(daemon, result)
            with step("ask Filecoin's verifier"):
                await daemon.verify()
        except (Failure, OSError) as error:
            result.error = str(error)
        self.results.append(result)
        say(f"{row.name}: " + " | ".join(filter(None, report.figures(result))))
        with suppress(Failure):
            await daemon.call("trace", "--out", trace)
        self.flush()


async def main(options: argparse.Namespace, runs: list[Run]) -> bool:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # A second signal must not interrupt the cleaning up.
        asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
    out = options.out or options.disk / "results" / time.strftime("%Y%m%d-%H%M%S")
    if disk.is_in_tmpfs(options.disk) or not disk.is_in_tmpfs(options.tmpfs):
        raise Failure(f"--disk, {options.disk}, must be on a disk, and --tmpfs, {options.tmpfs}, in a tmpfs")
    for folder in (options.disk / "cache", options.tmpfs, out):
        folder.mkdir(parents=True, exist_ok=True)
    os.environ["CACHE_DIRECTORY"] = str(options.disk / "cache")

    version = " ".join((await command(options.binary, "--version")).split())
    heading = f"{version}, on {len(os.sched_getaffinity(0))} cores: `{shlex.join(sys.argv[1:])}`"
    stock = Stock(options.binary, options.disk, options.tmpfs, options.cpu, options.make_room)
    card = None if options.cpu else Card()
    settings = Settings(stock, card, options.serve, dict(options.env), options.proofs, options.timeout)
    bench = Bench(settings, heading, out, options.archive)
    try:
        await bench.run_all(runs)
    except asyncio.CancelledError:
        say("stopped by a signal")
        return False
    finally:
        bench.flush()
        say(f"the results are in {out}")
        print(report.markdown(bench.results, heading), end="", flush=True)
    return not any(result.error for result in bench.results)


if __name__ == "__main__":
    arguments = parse()
    chosen_runs = choose(arguments)
    if arguments.list:
        lines = [report.describe(row) for run in chosen_runs for row in run.rows if not row.name.startswith("(")]
        print(report.table(report.ROW_HEADS, lines), end="")
        sys.exit()
    try:
        sys.exit(0 if asyncio.run(main(arguments, chosen_runs)) else 1)
    except (Failure, OSError) as failure:
        sys.exit(f"error: {failure}")
