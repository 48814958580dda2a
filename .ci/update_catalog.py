#!/usr/bin/env python3
"""Rebuild the catalogue of models that is built in, from LiteLLM's table.

Usage: .ci/update_catalog.py [TABLE]

TABLE is a copy of the table. By default the newest is downloaded. The conversion is that of
`broodline models --refresh`, so that there is only one. Set BROODLINE to a binary to use in place of `cargo run`.
"""

import json
import os
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

SOURCE = "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json"
ROOT = Path(__file__).resolve().parent.parent
CATALOG = ROOT / "src/providers/catalog"

Table = dict[str, dict[str, object]]


def read_table(arguments: list[str]) -> Table:
    if arguments:
        text = Path(arguments[0]).read_bytes()
    else:
        with urllib.request.urlopen(SOURCE, timeout=120) as response:
            text = response.read()
    table: Table = json.loads(text)
    return table


def convert(table: Table) -> str:
    """An empty state directory keeps the user's own catalogue out of the result."""
    binary = os.environ.get("BROODLINE")
    command = [binary] if binary else ["cargo", "run", "--quiet", "--manifest-path", str(ROOT / "Cargo.toml"), "--"]
    with tempfile.TemporaryDirectory() as state:
        source = Path(state, "table.json")
        source.write_text(json.dumps(table))
        environment = os.environ | {"XDG_STATE_HOME": state}
        subprocess.run([*command, "models", "--refresh", "--from", str(source)], env=environment, check=True)
        return Path(state, "broodline/models.tsv").read_text()


def main() -> None:
    table = read_table(sys.argv[1:])
    corrections: Table = json.loads((CATALOG / "corrections.json").read_text())
    for name, fields in corrections.items():
        entry = table.setdefault(name, {})
        if all(entry.get(field) == value for field, value in fields.items() if field != "source"):
            print(f"The table now agrees about {name}, so remove it from corrections.json.")
        entry.update(fields)
    (CATALOG / "models.tsv").write_text(convert(table))


if __name__ == "__main__":
    main()
