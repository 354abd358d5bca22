"""The calls to the server that make up one reply, and what is done when a small model does not stop."""

import json
import re
from collections.abc import Sequence
from typing import Any

from graphtroupe.errors import ModelError
from graphtroupe.models.base import OnText
from graphtroupe.models.local.server import Chat, Client, Completion
from graphtroupe.models.request import ModelRequest

MAX_OUTPUT_TOKENS = 1024
_TEMPERATURE = 0.3
_SCORED_TOKENS = 40  # Each costs a step of generation for every option.
# A thought that is closed in mid-sentence derails the reply.
_THOUGHT_ENDING = "...\n\nI have thought enough, so I will go ahead now.\n"
_JSON_STYLE = {
    "whitespace_flexible": False,  # A small model can write blank lines for ever.
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,  # A keyword that no grammar can express, such as uniqueItems, is left to validation.
}
# Denied the line break that it wants after "[", a model may open a list with a junk item such as ",".
_LIST_STYLE = {
    "whitespace_flexible": True,
    "whitespace_pattern": r"[ \n]{0,9}",
    "item_separator": ",",
    "key_separator": ":",
}
_SHORTEST_LOOP = 240  # Characters in all. Rules, padding and refrains repeat for less.
_REPEATS = 3
_SHORT_TEXT, _FEW_ITEMS = 240, 5
_SENTENCE_END = re.compile(r"(?<!\d)[.!?](?=\s)|[。！？\n]")
_BEYOND_GRAMMARS = re.compile(r"\(\?<?[=!]|\\[bB1-9]")  # Look-around, word boundaries, back-references.
_SUBSCHEMAS = ("items", "additionalProperties", "anyOf", "oneOf", "allOf", "prefixItems")
_NAMED_SUBSCHEMAS = ("properties", "$defs", "definitions")


class Exchange:
    def __init__(
        self, client: Client, request: ModelRequest, on_text: OnText | None, thinking_tokens: int
    ) -> None:
        self.request = request
        self.thinking_tokens = thinking_tokens
        """How long the model may think before free text. 0 turns thinking off."""
        self.thoughts = ""
        self.input_tokens = self.cached_tokens = self.output_tokens = 0
        self.notice: str | None = None
        """What the user should know about the reply, following the model's name."""
        self._client = client
        self._on_text = on_text or (lambda text: None)

    def first_tokens(self, chat: Chat) -> dict[str, float]:
        """The probabilities of a reply's likeliest first tokens."""
        return self._complete(chat, False, max_tokens=1, temperature=0, logprobs=True, top_logprobs=40).odds

    def opening(self, chat: Chat, tools: list[dict[str, Any]]) -> dict[str, float]:
        """The same, for a reply that may call `tools`. The prompt stays cached for the reply itself."""
        return self._count(self._client.opening(chat, self._on_text, tools=tools)).odds

    def likelihoods(self, prompts: Sequence[str], text: str) -> list[float]:
        """The log-probability that `text` follows each prompt. Empty if too little of it can be scored."""
        every = self._client.tokenize(text)[:_SCORED_TOKENS]
        tokens = [token for token in every if token is not None]
        if len(tokens) * 2 <= len(every):
            return []
        scores = []
        for prompt in prompts:
            score, completion = self._client.likelihood(prompt, tokens, self._on_text)
            self._count(completion)
            scores.append(score)
        return scores

    def text(self, chat: Chat, *, shown: bool = True, **options: Any) -> Completion:
        """Free text. A reply that rambles is cut back to its finished part, if it has one."""
        if self.thinking_tokens:
            options |= {
                "chat_template_kwargs": {"enable_thinking": True},
                "reasoning_budget_tokens": self.thinking_tokens,
                "reasoning_budget_message": _THOUGHT_ENDING,
                "max_tokens": self.request.max_output_tokens or MAX_OUTPUT_TOKENS + self.thinking_tokens,
            }
        reply = self._complete(chat, shown, stop=list(self.request.stop), repeat_penalty=1.05, **options)
        self.thoughts += reply.thoughts.strip()
        if reply.finish != "length" or reply.calls:
            return reply
        once = without_loop(reply.text)
        if once is None and self.request.max_output_tokens:
            return reply  # The user's own cap is an error, as with every model.
        if kept := finished_part(once or reply.text):
            cause = (
                "began to repeat itself" if once else f"was still writing after {reply.output_tokens} tokens"
            )
            self.notice = f"{cause}, so its reply was cut short."
            reply.text, reply.finish = kept, "stop"
        return reply

    def answer(self, chat: Chat, schema: dict[str, Any], **options: Any) -> Completion:
        """A typed answer. It is passed on only when whole, since a first try may be dropped."""
        if schema.get("type") == "array":
            # A small model is set on opening with a brace. Made to open a list, it closes it at once.
            inner = {word: value for word, value in schema.items() if word != "$defs"}
            outer = {"type": "object", "properties": {"items": inner}, "required": ["items"]}
            reply = self.json(chat, {**outer, "$defs": schema.get("$defs", {})}, _LIST_STYLE, **options)
            if reply.finish == "stop":
                reply.text = json.dumps(json.loads(reply.text)["items"], ensure_ascii=False)
        else:
            reply = self.json(chat, schema, **options)
        self._on_text(reply.text)
        return reply

    def json(
        self, chat: Chat, schema: dict[str, Any], style: dict[str, Any] | None = None, **options: Any
    ) -> Completion:
        """JSON that fits `schema`."""
        reply = self._complete(chat, False, grammar=_grammar(schema, style), **options)
        tight = tightened(schema)
        if reply.finish == "length" and tight != schema:
            self.notice = "did not finish its JSON, so it was asked again with short texts and lists."
            reply = self._complete(chat, False, loops=True, grammar=_grammar(tight), **options)
        if reply.finish == "stop" and not _is_json(
            reply.text
        ):  # llama.cpp ignores a grammar that it rejects.
            raise ModelError(
                "The embedded model cannot follow this schema. Simplify it, or change the model."
            )
        return reply

    def _complete(self, chat: Chat, shown: bool, *, loops: bool = False, **options: Any) -> Completion:
        written = ""

        def watch(piece: str) -> bool:
            nonlocal written
            self._on_text(piece if shown else "")
            written += piece
            return bool(piece) and not loops and without_loop(written) is not None

        request = self.request
        defaults = {
            "max_tokens": request.max_output_tokens or MAX_OUTPUT_TOKENS,
            "temperature": _TEMPERATURE if request.temperature is None else request.temperature,
        }
        return self._count(self._client.complete(chat, watch, **{**defaults, **options}))

    def _count(self, completion: Completion) -> Completion:
        self.input_tokens += completion.input_tokens
        self.cached_tokens += completion.cached_tokens
        self.output_tokens += completion.output_tokens
        return completion


def _grammar(schema: dict[str, Any], style: dict[str, Any] | None = None) -> str:
    from xllamacpp import json_schema_to_grammar

    guided = {**enforceable(schema), "x-guidance": _JSON_STYLE | (style or {})}
    return str(json_schema_to_grammar(json.dumps(guided)))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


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
