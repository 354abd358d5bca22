"""The real services. Gemini needs GOOGLE_API_KEY; another runs when GRAPHTROUPE_MODEL names it.

A full run makes about ten small requests for each.
"""

import base64
import io
import json

import pytest
from PIL import Image

from graphtroupe.errors import ModelError
from graphtroupe.events import ModelFinished, Text
from graphtroupe.models.choice import DEFAULT_GEMINI, spec_of
from graphtroupe.models.faults import NoVision
from graphtroupe.models.json_text import json_candidates
from graphtroupe.settings import load_settings
from tests.support.calls import PRICE, VERDICT, Caller, results, stored

pytestmark = pytest.mark.live


@pytest.fixture(params=["gemini", "other"])
def model(request):
    settings = load_settings()
    spec = spec_of(None, settings)
    if request.param == "gemini":
        if not settings.google_api_key:
            pytest.skip("GOOGLE_API_KEY is not set")
        return spec if spec.startswith("gemini:") else DEFAULT_GEMINI
    if spec.startswith(("gemini:", "local")):
        pytest.skip("GRAPHTROUPE_MODEL names no other provider")
    return spec


def test_a_streamed_reply(model):
    caller = Caller(model=model, stream=True)
    reply = caller.ask("Name the capital of France.", temperature=0, max_output_tokens=2000)
    assert "Paris" in reply.text
    assert "".join(event.text for event in caller.saw(Text)) == reply.text
    assert caller.saw(ModelFinished)[-1].output_tokens > 0


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_with_a_schema(model, stream):
    caller = Caller(model=model, stream=stream)
    history = [f"Look up the prices of AAA and BBB. Are both above 5? Answer as JSON: {json.dumps(VERDICT)}"]
    for _ in range(4):
        reply = caller.ask(*history, tools=[PRICE], schema=VERDICT)
        if not reply.tool_calls:
            break
        history += [stored(reply), *results(reply, *['{"price": 12}'] * len(reply.tool_calls))]
    assert len(history) > 1
    assert next(json_candidates(reply.text)) == {"ok": True}


def test_an_image(model):
    file = io.BytesIO()
    Image.new("RGB", (64, 64), "red").save(file, "PNG")
    image = {"type": "image", "base64": base64.b64encode(file.getvalue()).decode(), "mime_type": "image/png"}
    try:
        reply = Caller(model=model).ask(["Which colour is this? One English word.", image])
    except NoVision:
        pytest.skip(f"{model} reads no images")
    assert "red" in reply.text.lower()


def test_a_bad_key(model):
    with pytest.raises(ModelError, match="refused the API key"):
        Caller(model=model, api_key="not-a-real-key").ask()
