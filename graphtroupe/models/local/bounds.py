"""What to do about a small model that does not know when to stop."""

import re
from typing import Any

_SHORTEST_LOOP = 240  # Characters in all. Rules, padding and refrains repeat for less.
_REPEATS = 3
_SHORT_TEXT, _FEW_ITEMS = 240, 5
_SENTENCE_END = re.compile(r"(?<!\d)[.!?](?=\s)|[。！？\n]")
_BEYOND_GRAMMARS = re.compile(r"\(\?<?[=!]|\\[bB1-9]")  # Look-around, word boundaries, back-references.
_SUBSCHEMAS = ("items", "additionalProperties", "anyOf", "oneOf", "allOf", "prefixItems")
_NAMED_SUBSCHEMAS = ("properties", "$defs", "definitions")


def without_loop(text: str) -> str | None:
    """`text` up to where it began to repeat itself, or None if it does not end in a loop."""
    plain = re.sub(r"\d", "0", text)[::-1]  # A numbered list loops with rising numbers.
    period = 0
    while 0 < (period := plain.find(plain[:24], period + 1)) <= len(plain) // _REPEATS:
        block = plain[:period]
        count = max(_REPEATS, -(-_SHORTEST_LOOP // period))
        if plain.startswith(block * count) and not _is_data(text[-period * count :], period):
            while plain.startswith(block, period * count):
                count += 1
            return text[: len(text) - period * (count - 1)]
    return None


def _is_data(stretch: str, period: int) -> bool:
    """Whether the repeats differ in more than a leading number, as the rows of a table do."""
    block = stretch[-period:]
    return block != stretch[-2 * period : -period] and (
        len(re.findall(r"\d+", block)) > 1 or sum(map(str.isalpha, block)) < 16
    )


def finished_part(text: str) -> str:
    """`text` up to its last whole sentence or line. Empty if it broke off inside its only code block."""
    fences = [found.start() for found in re.finditer(r"^[ \t]*```", text, re.MULTILINE)]
    if len(fences) % 2:
        return text[: text.index("```", fences[-2]) + 3] if len(fences) > 1 else ""
    ends = [found.end() for found in _SENTENCE_END.finditer(text + " ")]
    code_end = text.index("```", fences[-1]) + 3 if fences else 0
    return text[: max([code_end, *ends])].rstrip()


def tightened(schema: Any) -> Any:
    """`schema` with short texts and few items, so that a value for it has to end."""

    def tighten(node: dict[str, Any]) -> dict[str, Any]:
        for kind, least, most, cap in (
            ("string", "minLength", "maxLength", _SHORT_TEXT),
            ("array", "minItems", "maxItems", _FEW_ITEMS),
        ):
            if node.get("type") == kind and "prefixItems" not in node:
                node[most] = max(node.get(least, 0), min(node.get(most, cap), cap))
        return node

    return _rewritten(schema, tighten)


def enforceable(schema: Any) -> Any:
    """`schema` without patterns that no grammar can express, or room for made-up fields without end."""

    def adapt(node: dict[str, Any]) -> dict[str, Any]:
        if _BEYOND_GRAMMARS.search(node.get("pattern", "")):
            del node["pattern"]
        return {"additionalProperties": False, **node} if node.get("properties") else node

    return _rewritten(schema, adapt)


def _rewritten(schema: Any, change: Any) -> Any:
    if isinstance(schema, list):
        return [_rewritten(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    node = {key: _rewritten(value, change) if key in _SUBSCHEMAS else value for key, value in schema.items()}
    for key in _NAMED_SUBSCHEMAS:
        if key in node:
            node[key] = {name: _rewritten(value, change) for name, value in node[key].items()}
    return change(node)
