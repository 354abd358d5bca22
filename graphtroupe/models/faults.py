"""Says what went wrong with an attempt, whether another can help, and what the user can do."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any

from langchain_core import exceptions
from langchain_core.messages import AIMessage

from graphtroupe.errors import ModelError
from graphtroupe.models.json_text import strip_thoughts
from graphtroupe.models.request import ModelRequest

if TYPE_CHECKING:
    from graphtroupe.models.base import Model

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
_BAD_KEY = re.compile(
    r"api.?key.{0,20}(not valid|invalid|expired)|(invalid|incorrect).api.?key|no api key or auth"
)
_DAILY = re.compile(r"perday|per.day|limit: 0\b")
_SPENT = re.compile(
    r"insufficient.(quota|balance|credit|fund)|exceeded_current_quota|arrearage|余额不足"
    r"|(balance|credits?) (is|are) (too low|insufficient|depleted|exhausted)"
    r"|(out of|all available|any) credits|spend(ing)?.(limit|cap)|billing.hard.limit"
    r"|api usage limits|key limit exceeded"
)
_BAD_CALL = re.compile(r"tool_use_failed|output_parse_failed|json_validate_failed|error parsing tool call")
_BLOCKED = {"safety", "prohibited_content", "blocklist", "spii", "image_safety", "content_filter", "refusal"}
_ENDED = {"", "stop", "tool_call", "tool_calls", "function_call", "completed", "end_turn"}
_STRONGER = "Try again, or use a stronger model."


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
    empty: bool = False
    """True when the reply held nothing."""


TIMED_OUT = Fault(
    "did not answer in time", "If it is just slow, raise GRAPHTROUPE_MODEL_TIMEOUT.", 3, outage=True
)


def is_cut_off(reply: AIMessage) -> bool:
    return bool(_finish_reasons(reply)[1] & {"length", "max_tokens"})


def _finish_reasons(reply: AIMessage) -> tuple[str, set[str]]:
    """As the provider states it, and in each form that we compare."""
    facts = reply.response_metadata
    stated = str(facts.get("finish_reason") or facts.get("stop_reason") or facts.get("done_reason") or "")
    return stated, {stated.lower(), facts.get("normalized_finish_reason") or ""}


def check_reply(reply: AIMessage, request: ModelRequest, model: "Model") -> Fault | None:
    """Why a reply cannot be used, or None if it can."""
    facts, (stated, reasons) = reply.response_metadata, _finish_reasons(reply)
    has_calls = reply.tool_calls or reply.invalid_tool_calls
    rephrase = "Rephrase the message or the instruction."
    if blocked := (facts.get("prompt_feedback") or {}).get("block_reason"):
        return Fault(f"blocked the request ({getattr(blocked, 'value', blocked)})", rephrase)
    if "recitation" in reasons:
        return Fault(f"blocked its reply as a quotation of known text ({stated})", rephrase, 2, 0)
    if reasons & _BLOCKED or reply.additional_kwargs.get("refusal"):
        blocks = (block for block in reply.content if isinstance(block, dict))
        refusal = reply.additional_kwargs.get("refusal") or "".join(b.get("refusal", "") for b in blocks)
        return Fault(f"blocked its reply ({'refusal' if refusal else stated})", rephrase, detail=refusal)
    if is_cut_off(reply) and (has_calls or not request.may_be_cut_off):
        # A cap that the user chose would be hit again, and a slow model would take minutes to find out.
        tries = 1 if request.max_output_tokens or model.patient else 2
        advice = "Ask for less, or raise max_output_tokens, which also counts the model's thinking."
        return Fault(f"was cut off at its output limit ({stated})", advice, tries, 0)
    if "pause_turn" in reasons:
        return Fault(f"kept pausing in its own tools ({stated})", "Ask for less at once.")
    if "error" in reasons or re.search("malformed|unexpected|insufficient|^other$", stated.lower()):
        return Fault(f"gave a malformed or unfinished reply ({stated})", _STRONGER, REPLY_TRIES, 0)
    if not (has_calls or request.may_be_empty or strip_thoughts(str(reply.text)).strip()):
        reason = "gave an empty reply" + ("" if reasons <= _ENDED else f" ({stated})")
        return Fault(reason, _STRONGER, REPLY_TRIES, 0, empty=True)
    return None


def diagnose(error: Exception, model: "Model", with_images: bool) -> Fault:
    """The fault behind an exception from any provider's client."""
    status, detail = status_of(error), _detail(error)
    text = text_of(error)
    fallback = "set GRAPHTROUPE_FALLBACK_MODEL"
    if status == 401 or isinstance(error, exceptions.ModelAuthenticationError) or _BAD_KEY.search(text):
        return Fault("refused the API key", f"Check {model.key_name}.", detail=detail)
    kinds = " ".join(kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__)
    if "RefreshError" in kinds and not getattr(error, "retryable", False):
        advice = "Run `gcloud auth application-default login`, or check GOOGLE_APPLICATION_CREDENTIALS."
        return Fault("refused your Google credentials", advice, detail=str(error.args[0]))
    if _BAD_CALL.search(text):  # Groq checks a reply itself, and reports a bad one as our mistake.
        return Fault("gave a malformed reply", _STRONGER, REPLY_TRIES, 0, detail=detail)
    # An error in mid-stream has no status.
    limited = status == 429 or (not status and re.search(r"rate_limit_(exceeded|error)", text))
    limited = limited or isinstance(error, exceptions.ModelRateLimitError)
    if status == 402 or _SPENT.search(text) or (limited and _DAILY.search(text)):
        advice = f"Wait until it is renewed, check your billing, choose another model or {fallback}."
        return Fault("has spent its daily quota or its credit", advice, outage=True, detail=detail)
    if limited:
        delay = _stated_delay(error)
        if delay and delay > _LONGEST_DELAY:
            advice = f"Resume then, choose another model or {fallback}."
            return Fault(f"is rate limited for another {delay:.0f} s", advice, outage=True, detail=detail)
        advice = f"Wait a minute, set GRAPHTROUPE_REQUESTS_PER_MINUTE to your quota, or {fallback}."
        return Fault("is rate limited", advice, 5, delay, outage=True, detail=detail)
    if (
        isinstance(error, exceptions.ContextOverflowError)
        or status == 413
        or (status and _OVERFLOW.search(text))
        or "context_length_exceeded" in text
    ):
        advice = "Send less, or set GRAPHTROUPE_CONTEXT_TOKENS to the size of its window."
        return Fault("found the request too long", advice, detail=detail, error=ContextOverflow)
    if with_images and _NO_VISION.search(text) and not _BAD_IMAGE.search(text):
        return Fault("cannot read images", "Choose a model with vision.", detail=detail, error=NoVision)
    if status == 403:
        advice = f"Check {model.key_name}, and that this model is open to your account and region."
        return Fault("refused access", advice, detail=detail)
    if status == 404 or "model_not_found" in text:
        return Fault("was not found", "Check the model's name and the base URL.", detail=detail)
    if status and 400 <= status < 500 and status not in (408, 409, 499):
        advice = "Check the agent's tools and settings."
        if "v1/responses" in text:
            advice = 'Set GRAPHTROUPE_OPENAI_API=responses, or thinking to "off".'
        return Fault("refused the request", advice, detail=detail)
    if not status and "Timeout" in kinds and "ConnectTimeout" not in kinds:
        return TIMED_OUT
    later = f"Try again later, or {fallback}."
    if re.search("IncompleteStream|RemoteProtocol|ReadError|JSONDecode|UnknownApiResponse", kinds) or (
        "no generation chunks" in text
    ):
        return Fault("broke off its reply", f"Check the network and the base URL. {later}", 4, outage=True)
    if not status and re.search("Connect|TransportError", kinds):
        return Fault(
            "cannot be reached", "Check the network and the base URL.", 4, outage=True, detail=detail
        )
    if (
        status
        or getattr(error, "is_retryable", False)
        or re.search("APIError|RefreshError", kinds)
        or "server_error" in text
    ):
        delay = min(_stated_delay(error) or 0, _LONGEST_DELAY) or None
        reason = f"had a server error ({status})" if status else "had a server error"
        return Fault(reason, later, 4, delay, outage=True, detail=detail)
    advice = "Check the model's options and its library's version. `graphtroupe doctor` tries it alone."
    return Fault(f"raised {type(error).__name__}", advice, detail=detail, cause=error)


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an exception, if there is one."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        body = _body(cause)
        stated = [getattr(cause, "status_code", None), getattr(cause, "code", None)]
        stated += [
            getattr(response, "status_code", None),
            body.get("code") if isinstance(body, dict) else None,
        ]
        for status in stated:
            if isinstance(status, int) and 400 <= status < 600:
                return status
    return None


def text_of(error: BaseException) -> str:
    """All that the provider said, in lower case. Some clients leave the error's code out of their text."""
    return f"{error} {_body(error) or ''}".lower()


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):  # A chain can be a ring.
        if error is None:
            return
        yield error
        error = error.__cause__


def _body(error: BaseException) -> Any:
    """LangChain raises a `ValueError` with the body when an error comes with the status 200."""
    given = error.args[0] if error.args and isinstance(error.args[0], dict) else None
    return getattr(error, "details", None) or getattr(error, "body", None) or given


def _detail(error: Exception) -> str:
    """The provider's sentence, without the JSON around it."""
    said = next(filter(None, (_message(_body(cause)) for cause in _causes(error))), str(error))
    return "" if said.lstrip().startswith("<") else said  # A proxy's HTML page says nothing.


def _message(body: Any, depth: int = 8) -> str:
    """The innermost one, since a gateway wraps its provider's error in one of its own."""
    if isinstance(body, str):
        try:
            return (depth and _message(json.loads(body), depth - 1)) or body
        except (ValueError, RecursionError):
            return body
    if isinstance(body, dict):
        body = [body.get(name) for name in ("metadata", "raw", "error", "message", "detail", "msg")]
    if isinstance(body, list) and depth:
        return next(filter(None, (_message(part, depth - 1) for part in body)), "")
    return ""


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
