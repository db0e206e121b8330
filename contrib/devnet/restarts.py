"""Restarts a daemon again and again, and remembers when it was ready."""

import itertools
import signal
import time
from collections.abc import Callable

from daemon import Daemon

# A life spans several epochs, so that some are won within it.
LIFE_SECONDS = 25
# One more than the times that the client sends a request, so that Curio must try the task again too.
POREP_KILLS = 3


class Restarts:
    def __init__(self, daemon: Daemon) -> None:
        """Takes a daemon that is ready."""
        self.daemon = daemon
        self.signals = itertools.cycle((signal.SIGKILL, signal.SIGTERM))
        self.ready_since: float | None = time.time()
        self.is_stopping = False
        # From when to when the daemon was ready, for each life that has ended.
        self.lives: list[tuple[float, float]] = []
        self.killed_poreps = 0
        self.porep_seen: list[float] = []
        self.down_until = 0.0

    def go_on_until(self, what: str, condition: Callable[[], object]) -> None:
        def look() -> object:
            self._step()
            return condition()

        self.daemon.host.wait(what, look, 1200)

    def stop(self, how: signal.Signals, seconds: float = 0) -> None:
        """The daemon stays away for at least that long."""
        self.down_until = time.time() + seconds
        if self.ready_since:
            self.lives.append((self.ready_since, time.time()))
        self.daemon.stop(how)
        self.daemon.host.say(f"{self.daemon.name} gets {how.name}")
        self.ready_since, self.is_stopping = None, True

    def was_ready(self, begin: float, end: float) -> bool:
        return any(since <= begin and end <= until for since, until in self.lives)

    def had_porep(self, begin: float, end: float) -> bool:
        return any(begin <= moment <= end for moment in self.porep_seen)

    def _step(self) -> None:
        if self.is_stopping:
            if self.daemon.process.poll() is not None and time.time() >= self.down_until:
                self.daemon.launch()
                self.is_stopping = False
        elif not self.ready_since:
            self.ready_since = time.time() if self.daemon.is_ready() else None
        else:
            self._stop_if_due(time.time() - self.ready_since)

    def _stop_if_due(self, age: float) -> None:
        phase = self.daemon.phase_of("porep")
        if phase == "proving" and self.killed_poreps < POREP_KILLS:
            self.killed_poreps += 1
            self.stop(signal.SIGKILL)
        elif phase:
            # The last attempt is left alone, so that some blocks must be made behind it.
            self.porep_seen.append(time.time())
        elif age >= LIFE_SECONDS:
            self.stop(next(self.signals))
