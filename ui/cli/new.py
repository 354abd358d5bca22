"""`graphtroupe new`: write a small working project."""

import json
import re
import secrets
import shlex
from argparse import ArgumentParser, Namespace
from importlib.resources import files
from pathlib import Path

from graphtroupe.errors import UsageError
from ui.cli.output import escape_controls

_FILES = ("agent.py", "test_agent.py", "cases.yaml", ".env.example", ".gitignore")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the folder to create")


def run(args: Namespace) -> int:
    if not args.name.strip():
        raise UsageError("The name is empty. Give a folder's name, as in `graphtroupe new shop`.")
    folder = Path(args.name).expanduser()
    template = files("ui.cli") / "template"
    contents = {name: (template / f"{name.lstrip('.')}.txt").read_bytes() for name in _FILES}
    graph_id = re.sub(r"[^\w-]+", "_", folder.resolve().name).strip("_") or "agent"
    # All projects share one store, and two folders may have the same name.
    own_name = f"{graph_id}-{secrets.token_hex(3)}"
    contents["agent.py"] = contents["agent.py"].replace(b"PROJECT_NAME", own_name.encode())
    config = {"dependencies": ["."], "graphs": {graph_id: "./agent.py:graph"}, "env": ".env"}
    contents["langgraph.json"] = f"{json.dumps(config, indent=2)}\n".encode()
    try:
        _write(folder, contents)
    except OSError as error:
        raise UsageError(f"Cannot create {folder}: {error.strerror}. Choose another name or place.") from None
    print(
        escape_controls(
            f"Created {folder} with {', '.join(contents)}. Next:\n\n  cd {shlex.quote(str(folder))}"
        )
    )
    print('  graphtroupe run agent.py "How much tea is in stock?"')
    print("  pytest\n  graphtroupe eval agent.py cases.yaml")
    return 0


def _write(folder: Path, contents: dict[str, bytes]) -> None:
    """A folder that has only such entries as `.git` or `.venv` counts as empty."""
    folder.mkdir(parents=True, exist_ok=True)
    for entry in folder.iterdir():
        if entry.name in contents or not entry.name.startswith("."):
            raise UsageError(f"{folder} already exists and holds {entry.name}. Choose another name.")
    for name, data in contents.items():
        (folder / name).write_bytes(data)
