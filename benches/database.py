"""A PostgreSQL of the benchmark's own, with durable commits, and what a piece of work costs it."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

WITH_POSTGRES = Path(__file__).resolve().parent.parent / ".ci/with-postgres"

TOTALS = {
    "wal_bytes": "pg_current_wal_lsn() - '0/0'",
    "transactions": "txid_snapshot_xmax(txid_current_snapshot())",  # only those that write take an id
    "stored_bytes": "pg_database_size(current_database())",
}


class Database:
    def __init__(self, url: str) -> None:
        self.url = url
        self.postmaster = int(self.value("split_part(pg_read_file('postmaster.pid'), E'\\n', 1)"))

    def value(self, expression: str) -> float:
        return float(subprocess.check_output(["psql", "-XAtc", f"SELECT {expression}", self.url]))

    def cpu_seconds(self) -> float:
        """Of all its processes, with those that have ended."""
        children = Path(f"/proc/{self.postmaster}/task/{self.postmaster}/children").read_text().split()
        ticks = 0
        for pid in [self.postmaster, *children]:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")

    @contextlib.contextmanager
    def cost(self) -> Iterator[dict[str, float]]:
        """Filled in when the block ends."""
        spent: dict[str, float] = {}
        before = {name: self.value(total) for name, total in TOTALS.items()}
        idle = self.cpu_seconds()
        yield spent
        spent["cpu_s"] = self.cpu_seconds() - idle
        spent |= {name: self.value(total) - before[name] for name, total in TOTALS.items()}


@contextlib.contextmanager
def fresh() -> Iterator[Database]:
    command = [str(WITH_POSTGRES), "sh", "-c", 'echo "$BROODLINE_TEST_POSTGRES"; cat']
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | {"FSYNC": "on"}) as server:
        assert server.stdout
        yield Database(server.stdout.readline().strip())
