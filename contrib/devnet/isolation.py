"""The namespaces of one scenario. It can reach no other host, and its files and processes end with it."""

import os
import socket
from pathlib import Path

from host import Failure, Host, output_of

# The first kills unshare when its parent dies, and unshare then kills the namespaces' first process.
LAUNCHER = [
    *("setpriv", "--pdeathsig", "KILL"),
    *("unshare", "--map-root-user", "--net", "--ipc", "--pid", "--mount-proc", "--kill-child"),
]
# A file system of the scenario's own covers this, which also catches PostgreSQL's shared memory.
SCRATCH = Path("/dev/shm")


def furnish(name: str, params: Path, logs: Path | None) -> Host:
    """Sets up the namespaces that LAUNCHER has made."""
    if os.getpid() != 1:
        raise Failure("a scenario runs only in namespaces of its own")
    if params.is_relative_to(SCRATCH):
        raise Failure(f"the parameters cannot be in {SCRATCH}, which the scenario does not see")
    output_of("ip", "link", "set", "lo", "up")
    output_of("mount", "--types", "tmpfs", "devnet", SCRATCH)
    output_of("mount", "--bind", "--read-only", params, params)
    socket.setdefaulttimeout(120)
    logs = logs.resolve() / name if logs else SCRATCH / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    for stale in logs.glob("*.log"):
        stale.unlink()
    return Host(name, SCRATCH, logs)
