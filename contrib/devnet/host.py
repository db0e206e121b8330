"""A scenario's processes, and waits that always end."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Process = subprocess.Popen[bytes]


class Failure(Exception):
    """Ends a scenario. The others go on."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Failure(complaint)


def output_of(*arguments: object, environment: Mapping[str, str] | None = None, seconds: float = 120) -> str:
    command = [str(argument) for argument in arguments]
    try:
        result = subprocess.run(command, env=environment, timeout=seconds, capture_output=True, text=True)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(str(error)) from None
    require(result.returncode == 0, f"`{' '.join(command)}` ended with {result.returncode}: {result.stderr[-2000:]}")
    return result.stdout.strip()


@dataclass
class Host:
    scenario: str
    folder: Path
    logs: Path
    began: float = field(default_factory=time.monotonic)
    # The processes whose end fails the scenario, by name.
    needed: dict[str, Process] = field(default_factory=dict)
    # What helps to explain a failure besides the logs, by its heading.
    clues: dict[str, Callable[[], str]] = field(default_factory=dict)

    def say(self, text: str) -> None:
        print(f"[{self.scenario} {time.monotonic() - self.began:4.0f} s] {text}", flush=True)

    def new_folder(self, name: str) -> Path:
        (folder := self.folder / name).mkdir()
        return folder

    def environment(self, **variables: object) -> dict[str, str]:
        """Has none of the user's variables, which may describe a real cluster."""
        common = {"PATH": os.environ["PATH"], "HOME": self.folder, "TMPDIR": self.folder}
        common["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")
        common["FIL_PROOFS_PARENT_CACHE"] = self.folder / "parents"
        return {name: str(value) for name, value in (common | variables).items()}

    def start(self, name: str, *arguments: object, environment: Mapping[str, str]) -> Process:
        with (self.logs / f"{name}.log").open("ab") as log:
            command = [str(argument) for argument in arguments]
            self.needed[name] = subprocess.Popen(
                command, env=environment, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        return self.needed[name]

    def wait(self, what: str, look: Callable[[], T | None], seconds: float = 600) -> T:
        """Returns the first true value that `look` gives."""
        limit = time.monotonic() + seconds
        while not (found := look()):
            for name, process in self.needed.items():
                require(process.poll() is None, f"{name} ended with {process.returncode} before this: {what}")
            require(time.monotonic() < limit, f"this did not happen within {seconds:g} s: {what}")
            time.sleep(0.5)
        self.say(what)
        return found

    def show_clues(self) -> None:
        for log in sorted(self.logs.glob("*.log")):
            lines = log.read_text(errors="replace").splitlines()[-10:]
            print(f"The end of {log.name}:", *(line[:300] for line in lines), sep="\n    ")
        for heading, find in self.clues.items():
            with suppress(Failure):
                print(f"{heading}:", *find().splitlines(), sep="\n    ")
