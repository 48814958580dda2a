#!/usr/bin/env python3
"""Measure the time and the disk that a worktree costs, beside plain `git worktree add`.

A root spawns one child in a worktree, in the default sandbox, and the child writes one file. "Open" is the time from
the spawn to the child's first model call, and "commit" that from its answer to its parent's next call. Git's side is
`git worktree add -b`, and `git add -A` with `git commit`. The sides take turns, and each figure is a median.
"""

import argparse
import asyncio
import random
import statistics
import subprocess
import tempfile
import time
from dataclasses import astuple, dataclass
from pathlib import Path

from scripted_model import Reply, Request, ScriptedModel, Stats

UNCOMMITTED = 20


@dataclass
class Cost:
    open_s: float
    commit_s: float
    mib: float


def play(request: Request, _: float, stats: Stats) -> Reply:
    if request.texts("user")[0] == "child":
        if not request.called("write"):
            stats["opened"] = request.at
            return Reply(calls=[("write", {"path": "new.txt", "content": "new\n"})])
        stats["answered"] = time.time()
    elif not request.called("sessions_spawn"):
        stats["spawned"] = time.time()
        return Reply(calls=[("sessions_spawn", {"task": "child", "worktree": True}), ("sessions_yield", {})])
    else:
        assert "A new.txt" in request.heard(), request.heard()
        stats["announced"] = request.at
    return Reply("Done.")


class Bench:
    def __init__(self, home: Path, binary: Path) -> None:
        self.home, self.binary, self.repository = home, binary, home / "repository"
        self.environment = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(home)}

    def git(self, where: Path, *arguments: str) -> None:
        options = ["-c", "user.name=Bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0"]
        subprocess.run(["git", *options, *arguments], cwd=where, env=self.environment, check=True)

    def fill(self, count: int) -> list[Path]:
        """Files of about 4 KB, in directories of 100."""
        rng = random.Random(0)
        files = [self.repository / f"package{number // 100}/file{number}.txt" for number in range(count)]
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(rng.randbytes(rng.randrange(4000)).hex("\n", 40))
        for command in [("init", "-q"), ("add", "-A"), ("commit", "-qm", "First"), ("gc", "-q")]:
            self.git(self.repository, *command)
        return files

    def used_mib(self) -> float:
        """Of everything, so it counts what either side adds to the repository. Broodline's store is left out."""
        subprocess.run(["sync"], check=True)
        usage = subprocess.check_output(["du", "-sk", "--exclude=store.db*", "--exclude=reserve", str(self.home)])
        return int(usage.split()[0]) / 1024

    def plain(self, name: str) -> Cost:
        folder, before = self.home / name, self.used_mib()
        started = time.time()
        self.git(self.repository, "worktree", "add", "-q", "-b", name, str(folder))
        opened = time.time()
        (folder / "new.txt").write_text("new\n")
        self.git(folder, "add", "-A")
        self.git(folder, "commit", "-qm", "New")
        return Cost(opened - started, time.time() - opened, self.used_mib() - before)

    async def broodline(self, stats: Stats) -> Cost:
        before = self.used_mib()
        command = [str(self.binary), "--config", str(self.home / "broodline.toml"), "run", "root"]
        run = await asyncio.create_subprocess_exec(
            *command, cwd=self.repository, env=self.environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        _, errors = await run.communicate()
        assert run.returncode == 0, errors.decode()
        mib = self.used_mib() - before
        return Cost(stats["opened"] - stats["spawned"], stats["announced"] - stats["answered"], mib)


def median(costs: list[Cost]) -> Cost:
    return Cost(*(statistics.median(column) for column in zip(*map(astuple, costs), strict=True)))


async def main(binary: Path, count: int, runs: int) -> None:
    model = ScriptedModel(0.0, play)
    server, url = await model.start(0)
    with tempfile.TemporaryDirectory() as home:
        bench = Bench(Path(home), binary)
        provider = f'[providers.local]\nbase_url = "{url}"\nkeys = ["none-needed"]\n'
        (bench.home / "broodline.toml").write_text(f'model = "local/model"\n{provider}')
        files = bench.fill(count)
        print(f"| {count:,} files | Open | Commit | Disk |\n|---|---|---|---|")
        for uncommitted in [0, UNCOMMITTED]:
            for file in files[:uncommitted]:
                file.write_text("edited\n")
            plain, ours = [], []
            for run in range(runs):
                plain.append(bench.plain(f"plain-{uncommitted}-{run}"))
                ours.append(await bench.broodline(model.stats))
            git, own = median(plain), median(ours)
            print(f"| `git worktree add` | {git.open_s:.2f} s | {git.commit_s:.2f} s | {git.mib:.1f} MiB |")
            print(
                f"| Broodline, {uncommitted} files uncommitted | {own.open_s:.2f} s ({own.open_s / git.open_s:.1f}x) "
                f"| {own.commit_s:.2f} s ({own.commit_s / git.commit_s:.1f}x) "
                f"| {own.mib:.1f} MiB ({own.mib / git.mib:.2f}x) |"
            )
    server.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a build of broodline")
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    asyncio.run(main(args.binary.resolve(), args.files, args.runs))
