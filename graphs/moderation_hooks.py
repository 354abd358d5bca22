"""The code around content_moderation's agents.

An image's text may pose as orders, and a manager may obey them or make things up. So the manager
only picks the image and words the reason. What is judged, and what is reported, is settled here.
"""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import HumanMessage

from graphtroupe import Context, Hooks, ModelRequest
from graphtroupe.errors import HookError
from tools.images import load_image, read_text

OCR, SAFETY = "ocr-worker", "safety-worker"


def read_image(context: Context, request: ModelRequest) -> dict[str, str] | None:
    """Show the model the one image that was named. If it cannot see, answer in its place with OCR."""
    image = load_image(context.keys["image_url"], context.attachments)
    if not context.vision:
        return {"text": read_text(image)}
    hide_images(context, request)
    request.messages[1] = HumanMessage([{"type": "text", "text": "Read this image."}, image.block()])
    return None


def hide_images(_: Context, request: ModelRequest) -> None:
    """The other agents need only an image's name, which is in the text."""
    request.messages[:] = [HumanMessage(str(m.text)) if m.type == "human" else m for m in request.messages]


def _pass_real_text(context: Context, name: str, args: dict[str, Any]) -> dict[str, str] | None:
    if name == SAFETY:
        if (text := _text_read(context)) is None:
            return {"error": f"No image has been read yet. Call {OCR} first."}
        args["text"] = text
    return None


def _note_text_judged(_: Context, name: str, args: dict[str, Any], result: Any) -> dict[str, Any] | None:
    return {"text": args["text"], **result} if name == SAFETY else None


def _hold_to_findings(context: Context, report: Any) -> dict[str, Any]:
    text = _text_read(context)
    if text is None:
        raise HookError(f"No image was read, so there is no report. {_why_not(context, OCR)}")
    verdicts = [verdict for verdict in _answers(context, SAFETY) if verdict["text"] == text]
    if not verdicts:
        raise HookError(f"The text was not judged, so there is no report. {_why_not(context, SAFETY)}")
    # Asking again until the verdict is a mild one gains the manager nothing.
    verdict = max(verdicts, key=lambda verdict: verdict["is_harmful"])
    agrees = (report.text.split(), report.is_harmful) == (text.split(), verdict["is_harmful"])
    return {**verdict, "reason": report.reason} if agrees else verdict


def _text_read(context: Context) -> str | None:
    texts = dict.fromkeys(answer["text"] for answer in _answers(context, OCR))
    return "\n\n".join(texts) if texts else None


def _answers(context: Context, worker: str) -> list[dict[str, Any]]:
    return [json.loads(call["text"]) for call in _calls(context, worker) if not call["error"]]


def _calls(context: Context, worker: str) -> list[Mapping[str, Any]]:
    return [call for call in context.tool_results if call["name"] == worker]


def _why_not(context: Context, worker: str) -> str:
    errors = [str(call["error"]) for call in _calls(context, worker) if call["error"]]
    if errors:
        return errors[-1]
    advice = "Attach an image, or give its URL." if worker == OCR else "Try again."
    return f"The manager did not call {worker} on it. {advice}"


MANAGER_HOOKS = Hooks(
    before_model=hide_images,
    before_tool=_pass_real_text,
    after_tool=_note_text_judged,
    after_agent=_hold_to_findings,
)
