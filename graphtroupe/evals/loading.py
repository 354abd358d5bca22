"""Loads a case file of either kind, and refuses cases that cannot fit the graph."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphtroupe.check.report import suggestion
from graphtroupe.common.reading import check_json
from graphtroupe.declare.blocks import Step
from graphtroupe.errors import UsageError
from graphtroupe.evals import adk_format, own_format
from graphtroupe.evals.cases import Case
from graphtroupe.evals.documents import Mistake, parse_yaml, read_text
from graphtroupe.nodes.file_view import READ
from graphtroupe.wiring import Key, wiring_of


def load_cases(path: Path, config: Path | None = None, *, within: Path | None = None) -> list[Case]:
    """`config` holds an ADK eval set's criteria, and `within` is the only folder to attach files from.

    Raises `UsageError`, which names the place and the cause.
    """
    text = read_text(path)
    is_json = path.suffix.lower() == ".json"
    data = _json(text, path) if is_json and text.strip() else None
    if adk_format.is_adk(data):
        files = [config] if config else adk_format.criteria_files(path)
        criteria = _json(read_text(files[0]), files[0]) if files else None
        cases = adk_format.cases_in(data, path, criteria, files)
    elif config:
        raise UsageError(f"--config gives an ADK eval set's criteria, and {path} is not one. Leave it out.")
    else:
        try:
            documents = parse_yaml(text.expandtabs(1) if is_json else text)
            cases = [case for document in documents for case in own_format.cases_in(document, path, within)]
        except Mistake as mistake:
            raise UsageError(f"{path}, {mistake}") from None
    if not cases:
        raise UsageError(f'{path} has no cases. Start one with "- message: Hello".')
    return _named_apart(cases)


def check_names(cases: Sequence[Case], graph: Any) -> None:
    """A misspelt name would fail only after the calls were paid for, or pass as an unset key."""
    if (wiring := wiring_of(graph)) is None:
        return
    sites = list(wiring.root.walk(tools=True))
    # A step or a toolset can bring names that the tree does not show.
    has_code = any(isinstance(site.block, Step) for site in sites)
    has_toolsets = any(site.toolsets for site in sites)
    for turn in (turn for case in cases for turn in case.turns):
        route = [turn.route] if isinstance(turn.route, str) else turn.route or ()
        calls = [call.name for call in turn.tools or () if call.name != READ]  # Any agent may be offered it.
        for kind, used, known in (
            ("key", [name.partition(".")[0] for name in turn.keys], list(wiring.keys)),
            ("input", turn.inputs, list(wiring.inputs)),
            ("agent", () if has_code else route, [site.name for site in sites]),
            ("tool", () if has_code or has_toolsets else calls, [t for site in sites for t in site.tools]),
        ):
            if wrong := next((name for name in used if name not in known), None):
                fix = suggestion(wrong, known).strip() or f"It has: {', '.join(known) or 'none'}."
                raise UsageError(f'{turn.where}: the graph has no {kind} "{wrong}". {fix}')
        for key, *fields in (path.split(".") for path in turn.paths):
            _check_fields(wiring.keys[key], fields, turn.where)


def _check_fields(key: Key, fields: Sequence[str], where: str) -> None:
    for depth, name in enumerate(fields):
        if name.isdecimal():  # The shapes do not go into lists.
            return
        if not key.schema.shapes(fields[: depth + 1]):
            known = [f for shape in key.schema.shapes(fields[:depth]) for f in shape.get("properties", ())]
            fix = (
                suggestion(name, [*known, *own_format.TESTS]).strip()
                or f"It has: {', '.join(known) or 'none'}."
            )
            holder = ".".join([key.name, *fields[:depth]])
            raise UsageError(f'{where}: "{holder}" has no field "{name}". {fix}')


def _json(text: str, path: Path) -> Any:
    def without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if twins := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
            raise UsageError(f'{path} gives "{twins[0]}" twice in one object. Remove one.')
        return dict(pairs)

    check_json(text, str(path))
    try:
        return json.loads(text, object_pairs_hook=without_twins, strict=False)
    except json.JSONDecodeError as error:
        hint = "JSON allows no comments, no comma before a closing bracket, and only straight double quotes"
        raise UsageError(f"{path}, line {error.lineno}: {error.msg}. {hint}.") from None
    except ValueError:
        raise UsageError(f"{path} holds a number of thousands of digits. Put it in quotes.") from None


def _named_apart(cases: Sequence[Case]) -> list[Case]:
    named: dict[str, Case] = {}
    copies = Counter[str]()
    for case in cases:
        name = case.name
        while name in named:
            copies[case.name] += 1
            name = f"{case.name} ({copies[case.name] + 1})"
        named[name] = replace(case, name=name)
    return list(named.values())
