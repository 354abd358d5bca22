"""Writes a stored turn as a case. Nothing runs."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml
from pydantic_core import to_jsonable_python

from graphtroupe.common.secrets import MASK, hiding, redacted
from graphtroupe.declare.graphs import Graph
from graphtroupe.errors import UsageError
from graphtroupe.evals import own_format
from graphtroupe.evals.documents import Mistake, Text, parse_yaml
from graphtroupe.evals.loading import check_names
from graphtroupe.evals.scoring import check_turn
from graphtroupe.evals.trajectory import Trajectory, trajectory_of
from graphtroupe.sessions.origin import origin_in
from graphtroupe.sessions.protocol import SessionProtocol
from graphtroupe.sessions.result import Result
from graphtroupe.sessions.sent import Sent, sent_until
from graphtroupe.settings import load_settings

_MASKS = (MASK, "*" * 10)  # Ours, and Pydantic's.
_LONGEST_KEY = 200  # Characters. A longer value is mostly prose, which a real model never repeats.
_PLAIN = re.compile(r"[^\W\d_][\w ,.?!'-]*")


@dataclass(frozen=True)
class SavedCase:
    text: str
    files: dict[str, bytes]
    """Its attachments, by their paths from the case file's folder."""
    notes: list[str]
    """What the case cannot repeat, and what to edit."""


def case_of(session: SessionProtocol, graph: Graph, turn: int) -> SavedCase:
    """A case that expects what the turn did. The turns before it are sent first, with no checks."""
    sent, result = sent_until(session, turn), session.result(turn)
    files: dict[str, bytes] = {}
    turns = []
    for one in sent:
        fields = _given(one, files) | _ending(one)
        if one.turn.number == turn and one.work.status != "stopped":
            state = result.state if result and one is sent[-1] else {}
            fields |= _checks(one, state, graph)
        turns.append(fields)
    with hiding(load_settings().secrets()):  # One may have been set since the turn was stored.
        turns, title = redacted(turns), redacted(sent[-1].turn.message)
    name = " ".join(title.split())[:60].strip() or f"turn {turn}"
    case = {"name": name, **(turns[0] if len(turns) == 1 else {"turns": turns})}
    state = result.state if result else {}
    return SavedCase(_dump([case]), files, list(_notes(sent, turns, state)))


def _given(sent: Sent, files: dict[str, bytes]) -> dict[str, Any]:
    paths = [f"files/{file.sha256[:8]}/{PureWindowsPath(file.name).name}" for file in sent.files]
    files.update(zip(paths, (file.data for file in sent.files), strict=True))
    given = {"message": sent.message.strip(), "attach": paths, "inputs": sent.inputs}
    fields: dict[str, Any] = {name: value for name, value in given.items() if value} or {"inputs": {}}
    if sent.new_turn:
        fields["new_turn"] = True
    answers = [answer for _, answer in sent.decisions]
    if answers and not sent.work.approvals and all(a == {"approve": answers[0]["approve"]} for a in answers):
        fields["approve"] = answers[0]["approve"]
    elif answers:
        fields["approve"] = [
            {"tool": asked.name} | ({"asked": args} if (args := _arguments(asked.args)) else {}) | answer
            for asked, answer in sent.decisions
        ]
    return fields


def _ending(sent: Sent) -> dict[str, Any]:
    return {"status": sent.work.status} if sent.work.status in ("paused", "failed") else {}


def _checks(sent: Sent, state: dict[str, Any], graph: Graph) -> dict[str, Any]:
    actual = trajectory_of(Result(status="done", state=state), None, sent.work)
    # Blocks used as tools, and items, may start in another order each time.
    started = (each.started for each in sent.work.activations.values())
    ordered = {each.path for each in started if not each.parent_call and not any(each.items.values())}
    route = list(dict.fromkeys(path[-1] for path in actual.route if path in ordered))
    calls = [{use.name: args} if (args := _arguments(use.args)) else use.name for use in actual.tools]
    tools = [call for call in calls if _holds({"tools": [call, "..."]}, actual, graph)]
    keys = [_key(name, value) for name, value in state.items() if sent.turn.inputs.get(name) != value]
    checks = {
        "route": [name for name in route if _holds({"route": [name]}, actual, graph)],
        "tools": tools if len(tools) == len(calls) else [*tools, "..."],
        "keys": [key for key in keys if _holds({"keys": [key]}, actual, graph)],
    }
    return {name: wanted for name, wanted in checks.items() if wanted or name == "tools"}


def _holds(check: dict[str, Any], actual: Trajectory, graph: Graph) -> bool:
    """False for what a case cannot expect, such as a call of a tool that the model made up."""
    with suppress(Mistake, UsageError):
        [case] = own_format.cases_in(parse_yaml(_dump({"message": "x", **check}))[0], Path())
        check_names([case], graph)
        return not any(problem for _, problem in check_turn(case.turns[0], actual, ()))
    return False


def _arguments(args: dict[str, Any]) -> dict[str, Any]:
    return {name: _wanted(value) for name, value in args.items() if not _has_secret(value)}


def _key(name: str, value: Any) -> Any:
    text = json.dumps(value, ensure_ascii=False, default=str)
    varies = len(text) > _LONGEST_KEY or '"sha256"' in text or _has_secret(value)
    return name if varies else {name: _wanted(value)}


def _wanted(value: Any) -> Any:
    """A bare mapping would allow other fields, and one named `contains` would be read as a test."""
    parts = value if isinstance(value, list) else []
    has_fields = isinstance(value, dict) or any(isinstance(part, dict | list) for part in parts)
    return {"equals": value} if has_fields else value


def _has_secret(value: Any) -> bool:
    return any(mask in repr(value) for mask in _MASKS)


def _notes(sent: list[Sent], turns: list[dict[str, Any]], state: dict[str, Any]) -> Iterator[str]:
    if sent[-1].turn.status == "failed":
        yield 'The case expects this failure. To test a fix, remove "status: failed".'
    if any(one.work.status == "stopped" for one in sent):
        yield "A turn was stopped. The case lets it finish, and checks none of its work."
    if _has_secret([[turn.get("message"), turn.get("inputs"), turn.get("approve")] for turn in turns]):
        yield "A secret was sent. The case holds only its mask."
    if any(asked.name == "interrupt" for one in sent for asked, _ in one.decisions):
        yield 'The answer to a hand-written interrupt is not stored. "approve" stands in for it.'
    if any(origin_in(one.turn.notices) for one in sent):
        yield "This is a fork. A case cannot repeat its edit, so the checks that rest on it will fail."
    if any(name.startswith("user:") for name in state):
        yield 'A case starts with no "user:" keys. Remove any check that rests on another conversation.'


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """Our reader finds more numbers and truth values than PyYAML does, and tidies odd spaces."""
    bare = Text(text)
    bare.quoted = False
    is_plain = _PLAIN.fullmatch(text) and bare.value == text
    is_block = "\n" in text.strip() and text == text.strip() and text.replace("\n", "").isprintable()
    return dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, "" if is_plain else "|" if is_block else '"'
    )


_Dumper.add_representer(str, _represent_text)


def _dump(data: Any) -> str:
    plain = to_jsonable_python(data, fallback=str)
    return yaml.dump(plain, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=2**30)
