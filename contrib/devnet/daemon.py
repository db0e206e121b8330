"""An Outrigger daemon on the CPU back end."""

import json
import signal
from typing import Any

import parameters
from host import Failure, Host, Process, output_of
from settings import Settings


class Daemon:
    """It has an address from the first, and runs once it is started."""

    process: Process

    def __init__(self, host: Host, settings: Settings, name: str = "daemon") -> None:
        self.host, self.settings, self.name = host, settings, name
        folder = host.new_folder(name)
        self.params = parameters.link(settings, parameters.EVERYTHING, folder / "params")
        self.address = f"unix://{folder}/socket"

    def launch(self) -> None:
        serve = ["serve", "--config", "/dev/null", "--backend", "cpu", "--listen", self.address]
        serve += ["--param-cache", str(self.params), *([] if self.settings.is_mainnet else ["--allow-test-params"])]
        self.process = self.host.start(self.name, self.settings.outrigger, *serve, environment=self.host.environment())

    def start(self) -> "Daemon":
        self.launch()
        self.host.wait(f"{self.name} is ready", self.is_ready)
        return self

    def stop(self, how: signal.Signals) -> None:
        """Does not wait for a daemon that finishes its jobs first."""
        self.host.needed.pop(self.name, None)
        self.process.send_signal(how)
        if how == signal.SIGKILL:
            self.process.wait()

    def _call(self, *arguments: str) -> str:
        command = (self.settings.outrigger, *arguments, "--connect", self.address)
        return output_of(*command, environment=self.host.environment())

    def is_ready(self) -> bool:
        try:
            self._call("ready")
        except Failure:
            return False
        return True

    def _status(self) -> Any:
        return json.loads(self._call("status", "--json"))

    def proved(self, kind: str) -> int:
        """Counts from the daemon's latest start."""
        return int(self._status()["totals"][kind]["completed"])

    def phase_of(self, kind: str) -> str | None:
        """Of its oldest job of that kind."""
        return next((job["phase"] for job in self._status()["jobs"] if job["kind"] == kind), None)
