"""Curio's database. The scenarios steer Curio through it, and the chain gives the verdicts."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from host import Failure, Host, output_of, require

# Curio's defaults.
PORT = 5433
NAME = "yugabyte"
# PostgreSQL refuses to run as root, which is the only user that the scenario's namespace has.
AS_ANOTHER_USER = ("unshare", "--map-user=1", "--map-group=1")


def find_programs() -> Path:
    """Debian keeps the server off the path."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not found:
        raise Failure("PostgreSQL's initdb is not on the path")
    return Path(found).resolve().parent


class Database:
    def __init__(self, host: Host) -> None:
        programs, data = find_programs(), host.new_folder("postgres")
        self.environment = host.environment(
            PGDATA=data, PGHOST="127.0.0.1", PGPORT=PORT, PGUSER=NAME, PGOPTIONS="-c search_path=curio"
        )
        self.psql = [str(programs / "psql"), "--no-psqlrc", "--quiet", "--no-align", "--tuples-only"]
        self.psql += ["--set=ON_ERROR_STOP=1"]

        initdb = (programs / "initdb", "--no-sync", "--auth=trust", "--encoding=UTF8", f"--username={NAME}")
        output_of(*AS_ANOTHER_USER, *initdb, environment=self.environment)
        server = (programs / "postgres", "--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--fsync=off")
        host.start("postgres", *AS_ANOTHER_USER, *server, environment=self.environment)
        ask = [str(programs / "pg_isready"), "--quiet", "--dbname=postgres"]
        host.wait("PostgreSQL is up", lambda: subprocess.call(ask, env=self.environment) == 0)
        output_of(programs / "createdb", NAME, environment=self.environment)
        host.clues["Curio's failed tasks, their count and one error"] = self.failed_tasks

    def query(self, sql: str) -> str:
        return output_of(*self.psql, "--command", sql, environment=self.environment)

    def failed_tasks(self) -> str:
        return self.query(
            "SELECT name, count(*), left(max(err), 300) FROM harmony_task_history WHERE NOT result GROUP BY name"
        )

    def partition_owner(self) -> str:
        """The address of the node that holds a WindowPoSt task, or nothing."""
        return self.query(
            """SELECT host_and_port FROM harmony_task task JOIN harmony_machines machine ON machine.id = owner_id
               WHERE task.name = 'WdPost' LIMIT 1"""
        )

    def partition_provers(self) -> list[str]:
        """The address of the node that finished each WindowPoSt task."""
        return self.query(
            "SELECT completed_by_host_and_port FROM harmony_task_history WHERE name = 'WdPost' AND result"
        ).split()

    def postdate_mining_tasks(self, seconds: int) -> None:
        """Gives each WinningPoSt that much longer, since the patch ends one an epoch after its task's creation."""
        self.query(
            f"""CREATE FUNCTION postdate() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN NEW.posted_time := NEW.posted_time + INTERVAL '{seconds} seconds'; RETURN NEW; END $$;
                CREATE TRIGGER postdate BEFORE INSERT ON harmony_task
                FOR EACH ROW WHEN (NEW.name = 'WinPost') EXECUTE FUNCTION postdate()"""
        )

    @contextmanager
    def holding_partitions(self) -> Iterator[None]:
        """Stops each WindowPoSt task between its claim and its proof, which are otherwise under a second apart.

        The task asks there whether it is one of `curio test`, and nothing else reads that table.
        """
        pipe = subprocess.PIPE
        with subprocess.Popen(self.psql, env=self.environment, stdin=pipe, stdout=pipe, text=True) as session:
            assert session.stdin and session.stdout
            print("BEGIN; LOCK harmony_test; SELECT 'locked';", file=session.stdin, flush=True)
            require(session.stdout.readline().strip() == "locked", "cannot lock harmony_test")
            yield
            require(self.query("SELECT count(*) FROM wdpost_proofs") == "0", "a partition was proved though held")
