#!/usr/bin/env python3
"""Has Curio and Outrigger prove to a real chain, on 2 KiB sectors. docs/curio.md says what the programs must be."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import isolation
import parameters
from host import Failure
from scenarios import SCENARIOS
from settings import VARIABLES, Settings

TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or Path(__file__).resolve().parents[2] / "target").resolve()


def parse() -> argparse.Namespace:
    listing = [f"  {name:<12}{scenario.play.__doc__}" for name, scenario in SCENARIOS.items()]
    variables = [f"  {name:<22}{meaning}" for name, meaning in VARIABLES.items()]
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(["scenarios:", *listing, "", "variables:", *variables]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help="in the order to run [default: all]")
    parser.add_argument("--logs", type=Path, metavar="DIR", help="keep every program's log there")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in SCENARIOS]:
        parser.error(f"no such scenario: {', '.join(unknown)}")
    return arguments


def play_inside(name: str, settings: Settings, logs: Path | None) -> int:
    """Runs as the first process of the namespaces, so the kernel ends all the others when it returns."""
    host = isolation.furnish(name, settings.params, logs)
    try:
        SCENARIOS[name].play(host, settings)
    except Failure as failure:
        host.show_clues()
        host.say(f"FAILED: {failure}")
        return 1
    return 0


def play(name: str, logs: Path | None) -> tuple[bool, str]:
    """Returns whether the scenario passed, and its line of the summary."""
    began = time.monotonic()
    inside = [sys.executable, "-B", __file__, "--inside", name, *(["--logs", str(logs)] if logs else [])]
    has_passed = subprocess.call([*isolation.LAUNCHER, *inside], start_new_session=True) == 0
    return has_passed, f"{'passed' if has_passed else 'FAILED'} in {time.monotonic() - began:.0f} s"


def check_paths(settings: Settings, logs: Path | None) -> None:
    """A mistake must not show only after the first scenarios."""
    named = {"DEVNET_CHAIN", *(scenario.curio_variable for scenario in SCENARIOS.values())}
    programs = [path for name in sorted(named) if (path := os.environ.get(name))]
    for program in [*programs, str(settings.outrigger)] if programs else []:
        if not shutil.which(program):
            raise Failure(f"{program} is not a program")
    if settings.is_mainnet and not any(settings.params.glob("v28-*.params")):
        raise Failure(f"DEVNET_PARAMS, {settings.params}, has no parameter files")
    if logs:
        logs.mkdir(parents=True, exist_ok=True)


def main() -> int:
    arguments = parse()
    settings = Settings.from_environment(TARGET)
    if arguments.inside:
        return play_inside(arguments.names[0], settings, arguments.logs)

    # Dying is all the clearing up there is: the namespaces go with this process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    check_paths(settings, arguments.logs)
    summary, has_failed = [], False
    for name in arguments.names or SCENARIOS:
        if unset := [it for it in ("DEVNET_CHAIN", SCENARIOS[name].curio_variable) if not os.environ.get(it)]:
            summary.append(f"{name}: skipped, since nothing is named by {' or '.join(unset)}")
            continue
        if not settings.is_mainnet:
            parameters.make_missing(settings)
        has_passed, outcome = play(name, arguments.logs)
        summary.append(f"{name}: {outcome}")
        has_failed |= not has_passed
    print(*summary, sep="\n")
    return has_failed


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Failure, OSError) as failure:
        sys.exit(f"{Path(__file__).name}: {failure}")
