"""Our own case files. docs/evals.md describes them."""

import functools
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, get_args

from graphtroupe.attachments import load_file
from graphtroupe.check.report import suggestion
from graphtroupe.errors import UsageError
from graphtroupe.evals import matching
from graphtroupe.evals.cases import Answer, Case, ExpectedCall, Turn
from graphtroupe.evals.documents import Fields, Items, Mistake, Node, Text, plain
from graphtroupe.evals.matching import Matcher
from graphtroupe.events import Status
from graphtroupe.files.file import File

_GIVEN = ("message", "attach", "inputs", "approve", "new_turn")
_TURN = (*_GIVEN, "status", "route", "tools", "keys", "reply", "question", "judge")
TESTS = ("equals", "contains", "excludes", "matches")
_MORE = ("...", "…")

Load = Callable[[Path], File]


def cases_in(document: Node, path: Path, within: Path | None = None) -> list[Case]:
    """Raises `Mistake`, also for an attachment that is not `within` the folder, if one is given."""
    if isinstance(document, Fields) and any(name.lower() == "cases" for name in document):
        document = _fields(document, ["cases"], "The file")["cases"]

    @functools.cache  # A file that many cases attach is held once.
    def load(file: Path) -> File:
        if within and not file.resolve().is_relative_to(within):
            raise UsageError(f"{file.name} is outside the uploaded files. Upload it, and attach it by name.")
        return load_file(file)

    return [_case(node, path, load) for node in _listed(document)]


def _case(node: Node, path: Path, load: Load) -> Case:
    fields = _fields(node, ["name", "turns", *_TURN], "A case")
    name, listed = fields.pop("name", None), fields.pop("turns", None)
    if listed is None:
        turns = [_turn(fields, node.line, path, load)]
    elif fields:
        stray, value = next(iter(fields.items()))
        raise Mistake(value.line, f'a case with "turns" takes "{stray}" inside a turn. Indent it.')
    else:
        turns = [_turn(_turn_fields(turn), turn.line, path, load) for turn in _listed(listed)]
    if not turns:
        raise Mistake(node.line, '"turns" is empty. Add a turn with a message.')
    default = " ".join(turns[0].message.split()) or f"line {node.line}"
    return Case(name=default if name is None else _text(name, "name"), turns=turns)


def _turn_fields(node: Node) -> dict[str, Node]:
    return {"message": node} if isinstance(node, Text) else _fields(node, _TURN, "A turn")


def _turn(fields: dict[str, Node], line: int, path: Path, load: Load) -> Turn:
    if not fields.keys() & {"message", "attach", "inputs"}:
        raise Mistake(line, 'there is no "message". Check the dashes and the indentation.')
    turn: dict[str, Any] = {"message": "", "status": "paused" if "question" in fields else "done"}
    for name, node in fields.items():
        match name:
            case "message":
                turn[name] = _text(node, name)
            case "attach":
                turn["attachments"] = [_attachment(one, path, load) for one in _listed(node)]
            case "inputs" if isinstance(node, Fields):
                turn[name] = plain(node)
            case "inputs":
                raise Mistake(node.line, '"inputs" takes names and values, as in {topic: tides}.')
            case "approve" | "new_turn" if isinstance(node, Text) and isinstance(node.value, bool):
                turn[name] = node.value
            case "approve" if isinstance(node, Items) and node and isinstance(node[0], Fields):
                turn["answers"] = [_answer(one) for one in node]
            case "approve" | "new_turn":
                raise Mistake(node.line, f'"{name}" is true or false.')
            case "status" if isinstance(node, Text) and node.lower() in get_args(Status):
                turn[name] = node.lower()
            case "status":
                raise Mistake(node.line, '"status" is done, paused or failed.')
            case "route":
                turn[name] = _texts(node, name) if isinstance(node, Items) else _text(node, name)
            case "tools":
                calls = [] if isinstance(node, Text) and node.lower() == "none" else _listed(node)
                turn[name] = [_call(call) for call in calls if call not in _MORE]
                turn["other_tools"] = len(turn[name]) < len(calls)
            case "keys":
                turn[name], turn["paths"] = _keys(node), list(_paths(node))
            case "reply" | "question":
                turn[name] = _wording(node, name)
            case "judge":
                turn[name] = _texts(node, name)
    return Turn(where=f"{path}, line {line}", **turn)


def _attachment(node: Node, path: Path, load: Load) -> File:
    try:
        return load(path.parent / Path(_text(node, "attach").replace("\\", "/")).expanduser())
    except UsageError as error:
        raise Mistake(node.line, str(error)) from None


def _call(node: Node) -> ExpectedCall:
    if isinstance(node, Text):
        return ExpectedCall(_text(node, "tools"), matching.is_set)
    if isinstance(node, Fields) and len(node) == 1:
        [(name, args)] = node.items()
        if isinstance(args, Fields):  # Always arguments, even one that is called `contains`.
            tests = {str(argument): _value(wanted) for argument, wanted in args.items()}
            return ExpectedCall(str(name), matching.with_fields(tests))
    raise Mistake(node.line, 'a call is a name, or a name with arguments: "- get_weather: {city: Oslo}".')


def _answer(node: Node) -> Answer:
    fields = _fields(node, ["tool", "asked", "approve", "args", "reason"], "An answer")
    approve, asked, args = fields.get("approve"), fields.get("asked", Fields()), fields.get("args", Fields())
    if "tool" not in fields or not (isinstance(approve, Text) and isinstance(approve.value, bool)):
        raise Mistake(node.line, 'an answer needs a "tool", and "approve" as true or false.')
    if not (isinstance(asked, Fields) and isinstance(args, Fields)):
        raise Mistake(node.line, '"asked" and "args" take names and values, as in {amount: 20}.')
    reason = _text(fields["reason"], "reason") if "reason" in fields else None
    tests = matching.with_fields({str(name): _value(wanted) for name, wanted in asked.items()})
    decision = {"approve": approve.value, "args": plain(args) or None, "reason": reason}
    return Answer(ExpectedCall(_text(fields["tool"], "tool"), tests), decision)


def _keys(node: Node) -> dict[str, Matcher]:
    if isinstance(node, Fields) and node:
        return {str(name): _value(wanted) for name, wanted in node.items()}
    keys: dict[str, Matcher] = {}
    for one in _listed(node) or [node]:
        keys |= _keys(one) if isinstance(one, Fields) and one else {_text(one, "keys"): matching.is_set}
    return keys


def _paths(node: Node) -> Iterator[str]:
    for one in _listed(node):
        if isinstance(one, Text):
            yield one.strip()
        elif isinstance(one, Items):
            yield from _paths(one)
        else:
            for name, wanted in one.items():
                yield str(name)
                if isinstance(wanted, Fields) and not wanted.keys() <= set(TESTS):
                    yield from (f"{name}.{path}" for path in _paths(wanted) if path not in TESTS)


def _wording(node: Node, field: str) -> Matcher:
    if isinstance(node, Fields) and node:
        return _tests(_fields(node, TESTS, f'"{field}"'))
    return matching.every([matching.containing(part) for part in _texts(node, field)])


def _value(node: Node) -> Matcher:
    if isinstance(node, Fields) and node and node.keys() <= set(TESTS):
        return _tests({str(name): wanted for name, wanted in node.items()})
    if isinstance(node, Fields):
        return matching.with_fields({str(name): _value(wanted) for name, wanted in node.items()})
    if isinstance(node, Items):
        return matching.with_items([_value(item) for item in node])
    if not node and not node.quoted:
        raise Mistake(node.line, "a value is missing. To expect that it is unset, write null.")
    return matching.equal(node.value, None if node.value is None else str(node))


def _exactly(node: Node) -> Matcher:
    """Unlike `_value`, it allows no other fields, and reads none of them as a test."""
    if isinstance(node, Fields):
        return matching.with_only({str(name): _exactly(wanted) for name, wanted in node.items()})
    if isinstance(node, Items):
        return matching.with_items([_exactly(item) for item in node])
    return _value(node)


def _tests(fields: dict[str, Node]) -> Matcher:
    tests = []
    for name, node in fields.items():
        if name == "equals":
            tests.append(_exactly(node))
        elif name == "matches":
            tests += [matching.matching(_pattern(text, node.line)) for text in _texts(node, name)]
        else:
            tests += [matching.containing(text, wanted=name == "contains") for text in _texts(node, name)]
    return matching.every(tests)


def _pattern(text: str, line: int) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise Mistake(line, f"/{text}/ is not a regular expression: {error}.") from None


def _fields(node: Node, known: Collection[str], what: str) -> dict[str, Node]:
    if not isinstance(node, Fields):
        raise Mistake(node.line, f'{what.lower()} needs fields, as in "- message: Hello".')
    fields: dict[str, Node] = {}
    for written, value in node.items():
        name = written.strip().lower()
        if name not in known:
            fix = suggestion(name, known).strip() or f"It takes: {', '.join(known)}."
            raise Mistake(written.line, f'{what.lower()} has no field "{written}". {fix}')
        if name in fields or (isinstance(value, Text) and not value.strip()):
            fault = "is given twice" if name in fields else "is empty"
            fix = "For no calls, write []." if name == "tools" else "Give it one value, or remove it."
            raise Mistake(written.line, f'"{written}" {fault}. {fix}')
        fields[name] = value
    return fields


def _listed(node: Node) -> list[Node]:
    return list(node) if isinstance(node, Items) else [node]


def _text(node: Node, field: str) -> str:
    if not isinstance(node, Text):
        raise Mistake(node.line, f'"{field}" takes text. If it holds a bracket or ": ", put it in quotes.')
    if not node.strip():
        raise Mistake(node.line, f'"{field}" has an empty entry. Fill it in, or remove it.')
    return node.strip()


def _texts(node: Node, field: str) -> list[str]:
    if node == []:
        raise Mistake(node.line, f'"{field}" is empty, so it checks nothing. Fill it in, or remove it.')
    return [_text(one, field) for one in _listed(node)]
