"""Our every call to the Gemini SDK's private parts. pyproject.toml bounds its version.

The SDK validates and converts a request's hundred or so optional fields on every call, which costs
as much as sending it. Here a request that is already JSON goes straight to the SDK's transport.
"""

import base64
import itertools
import json
from collections.abc import Iterator
from typing import Any

from google.genai import Client, _common
from google.genai.models import (
    Models,
    _GenerateContentParameters_to_mldev,
    _GenerateContentParameters_to_vertex,
)
from google.genai.types import GenerateContentConfig, GenerateContentResponse

Json = dict[str, Any]


class Body(Json):
    """A whole request, ready to send. It travels through the library in place of `contents`."""


class JsonClient:
    """The SDK's client, but its `models` also take a `Body`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.models = _Models(client._api_client)
        self.known_settings: dict[str, tuple[GenerateContentConfig, Json]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_client"), name)

    def settings(self, model: str, config: GenerateContentConfig) -> Json:
        """The fields that the SDK would send for `config`."""
        vertex = self._client.vertexai
        convert = _GenerateContentParameters_to_vertex if vertex else _GenerateContentParameters_to_mldev
        fields = convert(self._client._api_client, {"model": model, "config": config})
        fields = _common.encode_unserializable_types(_common.convert_to_dict(fields))
        return {name: value for name, value in fields.items() if value not in ([], {})}


class _Models(Models):
    """Only the single exchange is replaced, so the SDK still follows a reply that comes in several."""

    def _generate_content(self, *, model: str, contents: Any, config: Any = None) -> GenerateContentResponse:
        if not isinstance(contents, Body):
            return super()._generate_content(model=model, contents=contents, config=config)
        return _parsed(self._api_client.request(*_post("generateContent", contents, config)).body)

    def _generate_content_stream(
        self, *, model: str, contents: Any, config: Any = None
    ) -> Iterator[GenerateContentResponse]:
        if not isinstance(contents, Body):
            yield from super()._generate_content_stream(model=model, contents=contents, config=config)
            return
        for piece in self._api_client.request_streamed(
            *_post("streamGenerateContent?alt=sse", contents, config)
        ):
            yield _parsed(piece.body)


def _post(method: str, body: Body, config: GenerateContentConfig) -> tuple[str, str, Json, Any]:
    fields = dict(body)
    if config.continuation_token:
        fields["continuationToken"] = base64.urlsafe_b64encode(config.continuation_token).decode()
    return "post", f"{fields.pop('_url')['model']}:{method}", fields, config.http_options


def _parsed(text: str | None) -> GenerateContentResponse:
    reply = json.loads(text or "{}")
    for candidate in reply.get("candidates") or ():
        if parts := (candidate.get("content") or {}).get("parts"):
            parts[:] = _guarded(parts)
    return GenerateContentResponse.model_validate(reply, extra="ignore")


def _guarded(parts: list[Json]) -> Iterator[Json]:
    """The library drops the line breaks that end a text, and the signature on code. Both are moved."""
    texts = [part for part in parts if part.get("text") and not part.get("thought")]
    for part, following in itertools.pairwise(texts):
        kept = part["text"].rstrip("\n")
        part["text"], following["text"] = kept, part["text"][len(kept) :] + following["text"]
    for part in parts:
        if "executableCode" in part and "thoughtSignature" in part:  # `wire.py` puts it back.
            yield {"thought": True, "text": "", "thoughtSignature": part["thoughtSignature"]}
        yield part
