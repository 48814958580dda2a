"""Concurrent DBOS workflows, each of which records steps that do nothing.

Usage: dbos_steps_peer.py DATABASE_URL tasks|threads WORKERS STEPS

It prints the steps a second, without its start-up, once it has counted them in DBOS's own records.
"""

import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import uvloop
from dbos import DBOS

database, style, workers, steps = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
DBOS(config={"name": "peer", "system_database_url": database, "log_level": "ERROR"})


@DBOS.step()
def step(number: int) -> int:
    return number


@DBOS.workflow()
def worker(count: int) -> int:
    return sum(step(number) for number in range(count))


@DBOS.step()
async def async_step(number: int) -> int:
    return number


@DBOS.workflow()
async def async_worker(count: int) -> int:
    return sum([await async_step(number) for number in range(count)])


async def as_tasks() -> list[int]:
    return list(await asyncio.gather(*(async_worker(steps) for _ in range(workers))))


def as_threads() -> list[int]:
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(worker, [steps] * workers))


DBOS.launch()
began = time.monotonic()
sums = uvloop.run(as_tasks()) if style == "tasks" else as_threads()
seconds = time.monotonic() - began
recorded = sum(len(DBOS.list_workflow_steps(workflow.workflow_id)) for workflow in DBOS.list_workflows())
if sums != [sum(range(steps))] * workers or recorded != workers * steps:
    sys.exit(f"{recorded} steps were recorded, not {workers * steps}")
print(recorded / seconds, flush=True)
DBOS.destroy()
