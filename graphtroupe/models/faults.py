"""Says what went wrong with an attempt, whether another can help, and what the user can do."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from langchain_core import exceptions
from langchain_core.messages import AIMessage

from graphtroupe.errors import ModelError
from graphtroupe.models.base import Model
from graphtroupe.models.json_text import strip_thoughts
from graphtroupe.models.request import ModelRequest

REPLY_TRIES = 3  # The most that any unusable reply is worth. `graphtroupe check` counts on it.

_LONGEST_DELAY = 90  # Seconds. Per-minute limits clear sooner, and nobody wants to watch a longer wait.

_OVERFLOW = re.compile(
    r"context.?(length|window|size)|maximum number of tokens|prompt is too long|reduce the length"
    r"|token limit|max_seq_len|max_prompt_tokens|input.{0,20}too long"
)
_NO_VISION = re.compile(
    r"(support|enabled|allowed|unknown variant|accept).{0,60}(image|vision|multi-?modal)"
    r"|(image|vision|multi-?modal).{0,60}(support|enabled|allowed)|not a (vlm|multi-?modal)"
)
_BAD_IMAGE = re.compile(r"unsupported image|image (format|type)|mime")
_BAD_KEY = re.compile(r"api.?key.{0,20}(not valid|invalid|expired)|(invalid|incorrect).api.?key")
_SPENT = re.compile(r"perday|per day|insufficient.(quota|balance)|exceeded_current_quota|limit: 0\b")
_BLOCKED = {"safety", "prohibited_content", "blocklist", "spii", "image_safety", "content_filter", "refusal"}
_ENDED = {"", "stop", "tool_call", "tool_calls", "function_call"}


class ContextOverflow(ModelError):
    """The provider says that the request is too long for the model."""


class NoVision(ModelError):
    """The provider refuses images for this model."""


@dataclass(frozen=True)
class Fault:
    reason: str
    """Follows the model's name in a sentence."""
    advice: str = ""
    tries: int = 1
    """How many attempts this kind of fault is worth in all."""
    delay: float | None = None
    """Seconds to wait before the next, where the provider said."""
    outage: bool = False
    """True when another model might answer the same request."""
    detail: str = ""
    """The provider's own words, which may hold a key."""
    error: type[ModelError] = ModelError
    cause: Exception | None = None
    """An exception that we cannot explain, kept for its traceback."""


_TIMED_OUT = Fault(
    "did not answer in time", "If it is just slow, raise GRAPHTROUPE_MODEL_TIMEOUT.", 3, outage=True
)


def judge(reply: AIMessage, request: ModelRequest, model: Model) -> Fault | None:
    """Why a reply cannot be used, or None if it can."""
    facts = reply.response_metadata
    stated = str(facts.get("finish_reason") or facts.get("stop_reason") or facts.get("done_reason") or "")
    reasons = {stated.lower(), facts.get("normalized_finish_reason") or ""}
    rephrase = "Rephrase the message or the instruction."
    if blocked := (facts.get("prompt_feedback") or {}).get("block_reason"):
        return Fault(f"blocked the request ({getattr(blocked, 'value', blocked)})", rephrase)
    if "recitation" in reasons:
        return Fault(f"blocked its reply as a quotation of known text ({stated})", rephrase, 2, 0)
    if reasons & _BLOCKED or reply.additional_kwargs.get("refusal"):
        refusal = reply.additional_kwargs.get("refusal") or ""
        return Fault(f"blocked its reply ({'refusal' if refusal else stated})", rephrase, detail=refusal)
    if reasons & {"length", "max_tokens"}:
        # A cap that the user chose would be hit again, and a slow model would take minutes to find out.
        tries = 1 if request.max_output_tokens or model.patient else 2
        advice = "Ask for less, or raise max_output_tokens, which also counts the model's thinking."
        return Fault(f"was cut off at its output limit ({stated})", advice, tries, 0)
    stronger = "Try again, or use a stronger model."
    if "error" in reasons or re.search("malformed|unexpected|insufficient|^other$", stated.lower()):
        return Fault(f"gave a malformed or unfinished reply ({stated})", stronger, REPLY_TRIES, 0)
    if not (reply.tool_calls or reply.invalid_tool_calls or strip_thoughts(str(reply.text)).strip()):
        return Fault(
            "gave an empty reply" + ("" if reasons <= _ENDED else f" ({stated})"), stronger, REPLY_TRIES, 0
        )
    return None


def diagnose(error: Exception, model: Model, with_images: bool) -> Fault:
    """The fault behind an exception from any provider's client."""
    status, detail = status_of(error), _detail(error)
    text = text_of(error)
    fallback = "set GRAPHTROUPE_FALLBACK_MODEL"
    if status == 401 or isinstance(error, exceptions.ModelAuthenticationError) or _BAD_KEY.search(text):
        return Fault("refused the API key", f"Check {model.key_name}.", detail=detail)
    if status in (402, 429) or isinstance(error, exceptions.ModelRateLimitError):
        delay = _stated_delay(error)
        if status == 402 or _SPENT.search(text):
            advice = f"Wait until it is renewed, check your billing, choose another model or {fallback}."
            return Fault("has spent its daily quota or its credit", advice, outage=True, detail=detail)
        if delay and delay > _LONGEST_DELAY:
            advice = f"Resume then, choose another model or {fallback}."
            return Fault(f"is rate limited for another {delay:.0f} s", advice, outage=True, detail=detail)
        advice = f"Wait a minute, set GRAPHTROUPE_REQUESTS_PER_MINUTE to your quota, or {fallback}."
        return Fault("is rate limited", advice, 5, delay, outage=True, detail=detail)
    if (
        isinstance(error, exceptions.ContextOverflowError)
        or status == 413
        or (status and _OVERFLOW.search(text))
    ):
        advice = "Send less, or set GRAPHTROUPE_CONTEXT_TOKENS to the size of its window."
        return Fault("found the request too long", advice, detail=detail, error=ContextOverflow)
    if with_images and _NO_VISION.search(text) and not _BAD_IMAGE.search(text):
        return Fault("cannot read images", "Choose a model with vision.", detail=detail, error=NoVision)
    if status == 403:
        advice = f"Check {model.key_name}, and that this model is open to your account and region."
        return Fault("refused access", advice, detail=detail)
    if status == 404:
        return Fault("was not found", "Check the model's name and the base URL.", detail=detail)
    if status and 400 <= status < 500 and status not in (408, 409, 499):
        return Fault("refused the request", "Check the agent's tools and settings.", detail=detail)
    kinds = " ".join(kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__)
    if not status and "Timeout" in kinds and "ConnectTimeout" not in kinds:
        return _TIMED_OUT
    later = f"Try again later, or {fallback}."
    if re.search("IncompleteStream|RemoteProtocol|ReadError|JSONDecode|UnknownApiResponse", kinds) or (
        "no generation chunks" in text
    ):
        return Fault("broke off its reply", f"Check the network and the base URL. {later}", 4, outage=True)
    if not status and re.search("Connect|TransportError", kinds):
        return Fault(
            "cannot be reached", "Check the network and the base URL.", 4, outage=True, detail=detail
        )
    if status or getattr(error, "is_retryable", False) or "APIError" in kinds:
        delay = min(_stated_delay(error) or 0, _LONGEST_DELAY) or None
        reason = f"had a server error ({status})" if status else "had a server error"
        return Fault(reason, later, 4, delay, outage=True, detail=detail)
    return Fault(f"raised {type(error).__name__}", detail=detail, cause=error)


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an exception, if there is one."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        for holder, name in ((cause, "status_code"), (cause, "code"), (response, "status_code")):
            status = getattr(holder, name, None)
            if isinstance(status, int) and 400 <= status < 600:
                return status
    return None


def text_of(error: BaseException) -> str:
    """All that the provider said, in lower case. Some clients leave the error's code out of their text."""
    return f"{error} {getattr(error, 'body', None) or ''}".lower()


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):  # A chain can be a ring.
        if error is None:
            return
        yield error
        error = error.__cause__


def _detail(error: Exception) -> str:
    """The provider's sentence, without the JSON around it."""
    for cause in _causes(error):
        body = getattr(cause, "details", None) or getattr(cause, "body", None)
        if isinstance(body, dict):
            body = body.get("error", body)
            message = body.get("message") if isinstance(body, dict) else body
            if isinstance(message, str) and message:
                return "" if message.lstrip().startswith("<") else message
    return "" if str(error).lstrip().startswith("<") else str(error)  # A proxy's HTML page says nothing.


def _stated_delay(error: Exception) -> float | None:
    if found := re.search(r"retryDelay\W+(\d+(?:\.\d+)?)s", str(error)):
        return float(found[1])
    for cause in _causes(error):
        headers = getattr(getattr(cause, "response", None), "headers", None) or {}
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            value = str(headers.get(name, "")).strip()
            if re.fullmatch(r"\d+(\.\d+)?", value):
                return float(value) * unit
        try:
            return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
        except ValueError:
            continue
    if found := re.search(r"(?:try again|retry) (?:in|after) (\d+(?:\.\d+)?) ?(ms|s)", str(error)):
        return float(found[1]) / (1000 if found[2] == "ms" else 1)
    return None
