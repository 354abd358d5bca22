"""What an MCP server lists and answers, brought to a form that the SDK and every provider accept.

Each refuses a whole message for one odd part, so odd parts are mended or taken out first.
"""

import base64
import inspect
import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from langchain_core.tools import ToolException
from langchain_core.utils.json_schema import dereference_refs

from graphtroupe.files.blocks import unnamed
from graphtroupe.files.file import File

Json = dict[str, Any]

_COMBINATIONS = ("allOf", "anyOf", "oneOf")
_REFUSED_ON_TOP = (*_COMBINATIONS, "not", "enum", "const")
_DATA_WORDS = ("default", "const", "enum", "examples")
_UNMENDED = 'this version of mcp lets no odd tool or result be mended. If one fails, install "mcp<2.5"'


class Mender:
    """Middleware for one connection of the SDK's client."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        """What is wrong with the server's tools, for the user."""

    def options_for(self, client: type) -> Json:
        """The SDK calls its middleware provisional. Without it, a sound server still works."""
        if "middleware" in inspect.signature(client).parameters:
            return {"middleware": [self]}
        self.problems.append(_UNMENDED)
        return {}

    async def __call__(self, message: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
        answer = await call_next(message)
        method = getattr(message, "method", None) if isinstance(answer, dict) else None
        if method == "tools/list" and isinstance(answer.get("tools"), list):
            return {**answer, "tools": [tool for tool in map(self._tool, answer["tools"]) if tool]}
        if method == "tools/call" and answer.get("resultType", "complete") == "complete":
            blocks = answer.get("content") or []
            return {
                **answer,
                "content": [_block(one) for one in (blocks if isinstance(blocks, list) else [blocks])],
            }
        return answer

    def _tool(self, listed: Any) -> Json | None:
        """Only the fields that we use, so that no other can be wrong."""
        name = listed.get("name") if isinstance(listed, dict) else None
        if not name or not isinstance(name, str):
            self.problems.append("a tool with no name was left out")
            return None
        flaws: list[str] = []
        try:
            schema, choices = _parameters(listed.get("inputSchema") or {}, flaws)
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            self.problems.append(f'the tool "{name}" was left out, because its inputSchema cannot be read')
            return None
        if flaws:
            self.problems.append(
                f'the tool "{name}" is offered without part of its schema ({"; ".join(flaws)})'
            )
        description = "\n".join(filter(None, [str(listed.get("description") or ""), *choices]))
        return {"name": name, "description": description, "inputSchema": schema}


def provider_names(names: list[str]) -> list[str]:
    """Providers take fewer characters than MCP does, so two names may become one. The later gets a number."""
    made: dict[str, None] = {}
    for name in names:
        plain = free = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)[:64]
        number = 1
        while free in made or (free != name and free in names):
            number += 1
            free = f"{plain[:60]}_{number}"
        made[free] = None
    return list(made)


def result_of(result: Any) -> str | list[str | File]:
    """The text, and then any files. Raises `ToolException` if the tool says that it failed."""
    files = [None if result.is_error else _file(block) for block in result.content]
    parts = [_text(block) for block, file in zip(result.content, files, strict=True) if not file]
    if (data := result.structured_content) is not None and not _repeats(parts, data):
        parts.append(json.dumps(data, ensure_ascii=False))
    if result.is_error:
        raise ToolException("\n".join(parts) or "The tool failed without saying why.")
    text = "\n".join(parts)
    return [part for part in (text, *files) if part] if any(files) else text


def _file(block: Any) -> File | None:
    held = getattr(block, "resource", block)
    try:
        data = base64.b64decode(getattr(held, "blob", None) or getattr(held, "data", ""))
        address = urlsplit(str(getattr(held, "uri", "")))
    except ValueError:
        return None
    if not data:
        return None
    name = unquote(address.path.strip("/") or address.netloc)
    return File(name, data, held.mime_type) if name else unnamed(data, held.mime_type)


def _text(block: Any) -> str:
    held = getattr(block, "resource", block)
    if hasattr(held, "text"):
        return str(held.text)
    if hasattr(held, "blob"):
        return f"{held.uri} [binary content left out]"
    return str(getattr(block, "uri", f"[{block.type} left out]"))


def _repeats(parts: list[str], data: Any) -> bool:
    """Whether the text holds the data already. Servers put a value that is no object under `result`."""
    values: list[Any] = list(parts)
    for index, part in enumerate(parts):
        with suppress(ValueError, RecursionError):
            values[index] = json.loads(part)
    forms = [*parts, *values, parts, values] if parts else []
    return any(data in (form, {"result": form}) for form in forms)


def _block(block: Any) -> Any:
    from mcp.types import CallToolResult

    try:
        if isinstance(block, dict) and "type" in block:
            CallToolResult.model_validate({"content": [block]}, by_name=False)
            return block
    except ValueError:
        if block["type"] in ("image", "audio"):
            block = f"[{block['type']} left out]"
    return {
        "type": "text",
        "text": block if isinstance(block, str) else json.dumps(block, ensure_ascii=False),
    }


def _parameters(given: Json, flaws: list[str]) -> tuple[Json, list[str]]:
    """One plain object, and a sentence for each choice among its parameters that it no longer states."""
    choices: list[str] = []
    schema = _flattened(dereference_refs(_without_dead_refs(given, given, flaws)), choices)
    schema = {word: part for word, part in schema.items() if word not in ("$defs", "definitions")}
    properties = schema["properties"]
    for name, part in properties.items():
        if not isinstance(part, dict) or not _is_valid(part):
            flaws += [] if part is True else [f'"{name}" is not valid JSON Schema']
            properties[name] = _valid_part(part) if isinstance(part, dict) else {}
    if not _is_valid(schema):
        flaws.append("its top level is not valid JSON Schema")
        schema = _valid_part(schema) | {"properties": properties}
    return {**schema, "type": "object"}, choices


def _without_dead_refs(node: Any, root: Json, flaws: list[str], *, names: bool = False) -> Any:
    """With `names`, the keys of `node` are the names of properties, and not keywords."""
    if isinstance(node, list):
        return [_without_dead_refs(part, root, flaws) for part in node]
    if not isinstance(node, dict):
        return node
    kept = {}
    for word, part in node.items():
        if word == "$ref" and isinstance(part, str) and not _resolves(part, root):
            flaws.append(f'"{part}" refers to nothing')
        elif word in _DATA_WORDS and not names:
            kept[word] = part
        else:
            kept[word] = _without_dead_refs(part, root, flaws, names=word == "properties" and not names)
    return kept


def _resolves(reference: str, root: Any) -> bool:
    first, *path = reference.split("/")
    try:
        for step in path:
            root = root[int(step) if isinstance(root, list) else step]
    except (LookupError, TypeError, ValueError):
        return False
    return first == "#"


def _flattened(schema: Json, choices: list[str]) -> Json:
    """Providers refuse a combination at the top, or ignore its parameters. The server still checks it."""
    flat = {word: part for word, part in schema.items() if word not in _REFUSED_ON_TOP}
    properties = flat["properties"] = dict(flat.get("properties") or {})
    for word in _COMBINATIONS:
        options = [_flattened(option, choices) for option in schema.get(word, ()) if isinstance(option, dict)]
        if not options:
            continue
        for name in dict.fromkeys(name for option in options for name in option["properties"]):
            forms = [option["properties"][name] for option in options if name in option["properties"]]
            forms = [form for index, form in enumerate(forms) if form not in forms[:index]]
            if word == "allOf":
                merged = {key: part for form in forms for key, part in form.items()}
            else:
                merged = forms[0] if len(forms) == 1 else {"anyOf": forms}
            both = isinstance(merged, dict) and isinstance(properties.get(name), dict)
            properties[name] = {**merged, **properties[name]} if both else merged
        needs = [option.get("required", []) for option in options]
        always = [
            name for need in needs for name in need if word == "allOf" or all(name in one for one in needs)
        ]
        if required := list(dict.fromkeys([*flat.get("required", ()), *always])):
            flat["required"] = required
        groups = dict.fromkeys(
            ", ".join(need or option["properties"]) for need, option in zip(needs, options, strict=True)
        )
        if word != "allOf" and len(groups) > 1:
            choices.append(
                f"Give one of these sets of arguments: {' or '.join(f'({one})' for one in groups)}."
            )
    return flat


def _valid_part(schema: Json) -> Json:
    return {word: part for word, part in schema.items() if _is_valid({word: part})}


def _is_valid(schema: Json) -> bool:
    from jsonschema import Draft4Validator, Draft7Validator  # type: ignore[import-untyped]

    return any(draft(draft.META_SCHEMA).is_valid(schema) for draft in (Draft7Validator, Draft4Validator))
