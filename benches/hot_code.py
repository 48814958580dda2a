#!/usr/bin/env python3
"""Print hot-code.ld anew, from the functions that a fan-out runs. It needs valgrind, and a binary with its symbols:

CARGO_PROFILE_RELEASE_STRIP=false cargo build --release && python3 benches/hot_code.py > hot-code.ld
"""

import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import compare
import run

HEADING = "/* Written by benches/hot_code.py. See build.rs. */"
# A prefix may bring along so many bytes that did not run, which keeps the list short.
SLACK = 12_000
HASH = re.compile(r"17h[0-9a-f]{16}E.*")


def names_that_ran(binary: Path) -> set[str]:
    with tempfile.NamedTemporaryFile("r") as profile:
        tracer = f"valgrind -q --tool=callgrind --demangle=no --callgrind-out-file={profile.name}"
        run.checked(run.RUN.replace(run.BINARY, f"{tracer} {shlex.quote(str(binary))}"), run.job("JOB r 5 5 3;"))
        return set(re.findall(r"^c?fn=\(\d+\) ([^\s']+)", profile.read(), re.MULTILINE))


def prefixes(functions: list[tuple[str, int, bool]], length: int) -> Iterator[str]:
    """The shortest starts of names that cover all that ran, and little else. A hash is never part of one."""
    groups = defaultdict(list)
    for function in functions:
        groups[function[0][:length]].append(function)
    for prefix, group in sorted(groups.items()):
        if any(has_run for _, _, has_run in group):
            is_whole = len(prefix) < length
            if is_whole or (length > 5 and sum(size for _, size, has_run in group if not has_run) <= SLACK):
                yield prefix
            else:
                yield from prefixes(group, length + 1)


def main(binary: Path) -> None:
    compare.prepare()
    ran = names_that_ran(binary)
    symbols = map(str.split, subprocess.check_output(["nm", "-S", binary], text=True).splitlines())
    sized = ((row[3], int(row[1], 16)) for row in symbols if len(row) == 4 and row[2] in "tT")
    functions = [(HASH.sub("17h", name), size, name in ran) for name, size in sized]
    patterns = "".join(f"    .text*.{prefix}*\n" for prefix in prefixes(functions, 1))
    print(f"{HEADING}\nSECTIONS {{\n  .text.hot : {{ *(\n{patterns}  ) }}\n}} INSERT BEFORE .text;")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else run.PROGRAM)
