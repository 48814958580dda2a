"""Recorded steps a second in DBOS, for comparison with the same workload in benches/embedded."""

import subprocess

import database
from compare import CACHE, ENV
from peers import dbos_peer

WORKERS, STEPS = 256, 100


def dbos_rate(url: str, style: str) -> float:
    command = [*dbos_peer(CACHE / "dbos", "dbos_steps_peer.py"), url, style, str(WORKERS), str(STEPS)]
    return float(subprocess.check_output(command, env=ENV, timeout=1800))


def dbos_on_postgres() -> float:
    """The better of its two ways to run workflows concurrently. On SQLite it is several times slower."""
    rates = []
    for style in ("tasks", "threads"):
        with database.fresh() as server:
            rates.append(dbos_rate(server.url, style))
    return max(rates)
