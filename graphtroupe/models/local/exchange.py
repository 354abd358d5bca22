"""The calls to the server that make up one reply, with their token counts and bounds."""

import json
from collections.abc import Sequence
from typing import Any

from graphtroupe.errors import ModelError
from graphtroupe.models.base import OnText
from graphtroupe.models.local import bounds
from graphtroupe.models.local.server import Chat, Client, Completion
from graphtroupe.models.request import ModelRequest

MAX_OUTPUT_TOKENS = 1024
_TEMPERATURE = 0.3
_SCORED_TOKENS = 40  # Each costs a step of generation for every option.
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


class Exchange:
    def __init__(self, client: Client, request: ModelRequest, on_text: OnText | None) -> None:
        self.request = request
        self.input_tokens = self.cached_tokens = self.output_tokens = 0
        self.notice: str | None = None
        """What the user should know about the reply, following the model's name."""
        self._client = client
        self._on_text = on_text or (lambda text: None)

    def first_tokens(self, chat: Chat) -> dict[str, float]:
        """The probabilities of a reply's likeliest first tokens."""
        return self._complete(chat, False, max_tokens=1, temperature=0, logprobs=True, top_logprobs=40).odds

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
        reply = self._complete(chat, shown, stop=list(self.request.stop), repeat_penalty=1.05, **options)
        if reply.finish != "length" or reply.calls:
            return reply
        once = bounds.without_loop(reply.text)
        if once is None and self.request.max_output_tokens:
            return reply  # The user's own cap is an error, as with every model.
        if kept := bounds.finished_part(once or reply.text):
            cause = (
                "began to repeat itself" if once else f"was still writing after {reply.output_tokens} tokens"
            )
            self.notice = f"{cause}, so its reply was cut short."
            reply.text, reply.finish = kept, "stop"
        return reply

    def answer(self, chat: Chat, schema: dict[str, Any]) -> Completion:
        """A typed answer. It is passed on only when whole, since a first try may be dropped."""
        if schema.get("type") == "array":
            # A small model is set on opening with a brace. Made to open a list, it closes it at once.
            inner = {word: value for word, value in schema.items() if word != "$defs"}
            outer = {"type": "object", "properties": {"items": inner}, "required": ["items"]}
            reply = self.json(chat, {**outer, "$defs": schema.get("$defs", {})}, style=_LIST_STYLE)
            if reply.finish == "stop":
                reply.text = json.dumps(json.loads(reply.text)["items"], ensure_ascii=False)
        else:
            reply = self.json(chat, schema)
        self._on_text(reply.text)
        return reply

    def json(
        self, chat: Chat, schema: dict[str, Any], style: dict[str, Any] | None = None, **options: Any
    ) -> Completion:
        """JSON that fits `schema`."""
        reply = self._complete(chat, False, grammar=_grammar(schema, style), **options)
        tight = bounds.tightened(schema)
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
            return bool(piece) and not loops and bounds.without_loop(written) is not None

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

    guided = {**bounds.enforceable(schema), "x-guidance": _JSON_STYLE | (style or {})}
    return str(json_schema_to_grammar(json.dumps(guided)))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
