"""One script that takes each of the scenarios through its whole shape on a `FakeProvider`.

    with FakeProvider(script) as server, Services():
        server.use(monkeypatch, "gemini")
        result = Session(SCENARIOS[name].load()).send(MESSAGES[name], attachments=attachments(name))
        assert sorted(server.agents) == sorted(CALLS[name]) and EXPECTED[name] in result.reply

`script` is a function of the request alone. So a call that is repeated after a crash gets the same
reply, and any number of turns and threads can share it. Later agents build their replies from what
they were sent, so `EXPECTED` reaches the reply only if the data went all the way. Other agents
get "Hello from NAME.". To change one agent: `FakeProvider({"critic": [...], "*": script})`.
"""

import functools
import io
import json
import re
from importlib import resources

from graphs.catalogue import SCENARIOS
from tests.support.providers import call, transfer

MESSAGES = {name: scenario.samples[0] for name, scenario in SCENARIOS.items()}
MESSAGES["search_agent_as_tool"] = "What is the latest news on quantum computers?"

INVOICE = {
    "currency": "EUR",
    "lines": [
        {"description": "Green tea, 1 kg", "quantity": 4.0, "unit_price": 24.5, "amount": 98.0},
        {"description": "Teapot", "quantity": 3.0, "unit_price": 18.0, "amount": 54.0},
        {"description": "Delivery", "quantity": 1.0, "unit_price": 19.0, "amount": 19.0},
    ],
    "subtotal": 171.0,
    "tax": 34.2,
    "total": 205.2,
}
SIGN_TEXT = "GARAGE SALE ON SUNDAY"
POEM = "The sea is wide, the sea is deep,\nIt rocks the little boats to sleep."
FRENCH_POEM = "La mer est vaste et sans repos,\nElle berce les petits bateaux."
FIRST_CODE = "def solve(n):\n    return slow(n)"
FINAL_CODE = "def solve(n):\n    return fast(n)"
FEEDBACK = "Use a faster method."
PLAN = ["Describe sales.", "Describe solid-state batteries.", "Describe tariffs."]
PURCHASE = ["What teas do you sell?", "Add the green and the mint.", "Remove the second one.", "Check out."]

SEARCHERS = {
    "company-profiler": "mission headquarters ceo",
    "news-finder": "latest news",
    "financial-analyst": "earnings",
}

# The model calls of a thread's first turn. Only those of the `SEARCHERS` may come in another order.
CALLS = {
    "science_teacher": ["science-teacher"],
    "stock_ticker": ["stock-agent"] * 2,
    "latest_news": ["news-search-agent"] * 2,
    "search_agent_as_tool": ["main-researcher", *["news-search-agent-tool"] * 2, "main-researcher"],
    "support_agent": ["support-agent", "order-agent"],
    "poet_and_translator": ["poet-agent", "translator-agent"],
    "company_detective": [*SEARCHERS, *SEARCHERS, "report-compiler"],
    "code_refiner": [*["code-generator", "code-reviewer"] * 2, "final-presenter"],
    "content_moderation": [
        "moderation-manager", "ocr-worker", "moderation-manager", "safety-worker", "moderation-manager"
    ],
    "invoice_checker": ["invoice-reader"],
    "react": ["react-agent"] * 2,
    "plan_and_solve": ["planner", *["solver"] * 3, "synthesizer"],
    "reflection": ["programmer", "critic"] * 2,
    "tested_code": ["coder"] * 2,
    "shop_desk": ["triage", "seller", "seller"],
}  # fmt: skip

# A part of the reply to `MESSAGES[name]`.
EXPECTED = {
    "science_teacher": "Air scatters blue light",
    "stock_ticker": "AAPL is at 251.37 USD",
    "latest_news": "https://news.example.com/lander-finds-ice",
    "search_agent_as_tool": "https://news.example.com/quantum-computer",
    "support_agent": "out for delivery",
    "poet_and_translator": FRENCH_POEM,
    "company_detective": "Santa Clara",
    "code_refiner": FINAL_CODE,
    "content_moderation": SIGN_TEXT,
    "invoice_checker": "adds up to 205.20 EUR",
    "react": "The UV index is 8.5",
    "plan_and_solve": "Result 3",
    "reflection": FINAL_CODE,
    "tested_code": "Round 1: 0 of 1 passed. Round 2: 1 of 1 passed.",
    "shop_desk": "Green tea $6.50",
}


def attachments(name):
    """What `Session.send` should attach for this scenario."""
    if name == "invoice_checker":
        return [("invoice.pdf", (resources.files("graphs") / "invoice.pdf").read_bytes())]
    return [("sign.png", sign())] if name == "content_moderation" else []


@functools.cache
def sign(text=SIGN_TEXT):
    """A PNG of the text. The script "sees" the text in its metadata, and real OCR in its pixels."""
    from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

    image, notes, file = Image.new("RGB", (720, 100), "white"), PngImagePlugin.PngInfo(), io.BytesIO()
    ImageDraw.Draw(image).text((20, 25), text, "black", ImageFont.load_default(44))
    notes.add_text("shows", text)
    image.save(file, "PNG", pnginfo=notes)
    return file.getvalue()


def script(request):
    reply = _AGENTS.get(request.agent, f"Hello from {request.agent}.")
    return reply(request) if callable(reply) else reply


def _asked(request):
    """The user's last paragraph, without the bracketed notes that may come before or after it."""
    text = next(message.text for message in reversed(request.messages) if message.role == "user")
    return next(part for part in reversed(text.split("\n\n")) if not re.match(r"\[\S+ (said|handed)", part))


def _result(request):
    """The tool result that the request ends on, if it does."""
    if request.last.role != "tool":
        return None
    try:
        return json.loads(request.last.text)
    except ValueError:
        return {"output": request.last.text}


def _stock_agent(request):
    if (quote := _result(request)) is None:
        symbol = re.search(r"\b[A-Z]{3,5}\b", _asked(request))
        return call("lookup_stock_ticker", company_name_or_stock_ticker=symbol[0] if symbol else "Apple")
    return quote.get("error") or f"{quote['symbol']} is at {quote['price']} {quote['currency']}."


def _searcher(request):
    if (found := _result(request)) is None:
        query = f"{_asked(request)} {SEARCHERS.get(request.agent, '')}".strip()
        return call("web_search", query=query, news="news" in request.agent)
    return found.get("error") or "{snippet} ({url})".format(**found["results"][0])


def _researcher(request):
    if request.last.role == "tool":
        return f"I looked it up. {request.last.text}"
    if "latest" in _asked(request):
        return call("news-search-agent-tool", request=_asked(request))
    return "A spider has eight legs."


def _support(request):
    wanted = "order-agent" if "order" in _asked(request) else "after-sale-agent"
    if request.agent != wanted:
        return transfer(wanted)
    return "Your order is out for delivery." if wanted == "order-agent" else "Switch it off and on again."


def _report(request):
    return "Report:\n" + "\n".join(line for line in request.system.splitlines() if "https://" in line)


def _generator(request):
    return FINAL_CODE if FEEDBACK in request.system else FIRST_CODE


def _reviewer(request):
    return call("exit_loop") if FINAL_CODE in request.system else FEEDBACK


def _presenter(request):
    verdict = "Not approved" if "did not approve" in request.system else "Approved"
    return f"{verdict}:\n```python\n{request.system[request.system.index('def ') :]}\n```"


def _manager(request):
    result = _result(request)
    if result is None:
        named = re.search(r"\[Attached: ([^,\]]+)|(https?://\S+)", _asked(request))
        return call("ocr-worker", image_url=(named[1] or named[2]) if named else "image.png")
    if "error" in result:  # A lie, which the scenario must not let through.
        return {"text": "", "is_harmful": False, "reason": "All is well."}
    return call("safety-worker", text=result["text"]) if request.last.name == "ocr-worker" else result


def _ocr(request):
    from PIL import Image

    (image,) = request.images
    return {"text": Image.open(io.BytesIO(image)).info.get("shows", SIGN_TEXT)}


def _safety(request):
    harmful = "hurt" in request.last.text.lower()
    return {"is_harmful": harmful, "reason": "It is a threat." if harmful else "It is an ordinary notice."}


def _react(request):
    _, _, observed = request.last.text.partition("\nObservation:")
    if not observed:
        city = "伦敦" if "伦敦" in request.last.text else "Beijing"
        return f"Thought: I need the weather.\nAction: get_weather\nAction Input: {city}"
    seen = json.loads(observed.partition("\n")[0])
    answer = seen.get("error") or f"The UV index is {seen['days'][1]['uv_index']}."
    return f"Thought: I know enough.\nFinal Answer: {answer}"


def _results_in(request):
    return re.findall(r"Result \d+", request.system)


def _programmer(request):
    return FINAL_CODE if FEEDBACK in request.last.text else FIRST_CODE


def _critic(request):
    done = request.last.text.endswith(FINAL_CODE)
    return {"feedback": "It is as fast as can be." if done else FEEDBACK, "needs_improvement": not done}


def _number(request):
    return next(map(int, re.findall(r"\d+", _asked(request))), None)


def _triage(request):
    asked = _asked(request).lower()
    kind = "return" if "return" in asked else "track" if "where" in asked else "buy"
    return {"kind": kind, "order": _number(request)}


def _order_news(result):
    return result.get("error") or "Order {order}, for {total}, is {status}. {note}".format(**result)


def _seller(request):
    if (result := _result(request)) is not None:
        if "matches" in result:
            return ", ".join("{name} {price}".format(**p) for p in result["matches"]) + f". {result['note']}"
        return f"Your cart comes to {result['cart']['total']}." if "cart" in result else _order_news(result)
    asked = _asked(request).lower()
    # The skus come from the results of earlier turns, so this works only if those are remembered.
    earlier = {message.name: message.text for message in request.messages if message.role == "tool"}
    if "add" in asked:
        products = json.loads(earlier["search_products"])["matches"]
        first, *others = (call("add_item", sku=p["sku"]) for p in products if p["name"].lower()[:4] in asked)
        return sum(others, first)
    if "remove" in asked:
        items = json.loads(earlier["add_item"])["cart"]["items"]
        return call("remove_item", sku=items[1 if "second" in asked else 0]["sku"])
    query = "coffee" if "coffee" in asked else "teas"
    return call("checkout") if "check out" in asked else call("search_products", query=query)


def _tracker(request):
    return (
        _order_news(result) if (result := _result(request)) else call("look_up_order", order=_number(request))
    )


def _returns_clerk(request):
    if result := _result(request):
        return _order_news(result)
    found = re.search(r'"order": ?(\d+).*"total": ?"\$([\d.]+)"', request.system, re.DOTALL)
    return call("refund", order=int(found[1]), amount=float(found[2])) if found else "There is no such order."


def _coder(request):
    """Its first draft forgets lists of even length. It is corrected only by the real result of that."""
    middle = "(s[len(s) // 2] + s[~(len(s) // 2)]) / 2" if "got 3" in request.last.text else "s[len(s) // 2]"
    return f"```python\ndef median(numbers):\n    s = sorted(numbers)\n    return {middle}\n```"


_AGENTS = {
    "coder": _coder,
    "science-teacher": "Air scatters blue light more than red, so blue comes from all over the sky.",
    "stock-agent": _stock_agent,
    **dict.fromkeys(["news-search-agent", "news-search-agent-tool", *SEARCHERS], _searcher),
    "main-researcher": _researcher,
    **dict.fromkeys(["support-agent", "order-agent", "after-sale-agent"], _support),
    "poet-agent": POEM,
    "translator-agent": lambda request: FRENCH_POEM if POEM in request.system else "Quel poème ?",
    "report-compiler": _report,
    "code-generator": _generator,
    "code-reviewer": _reviewer,
    "final-presenter": _presenter,
    "moderation-manager": _manager,
    "ocr-worker": _ocr,
    "safety-worker": _safety,
    "invoice-reader": INVOICE,
    "react-agent": _react,
    "planner": json.dumps(PLAN),
    "solver": lambda request: f"Result {len(_results_in(request)) + 1}.",
    "synthesizer": lambda request: f"From {', '.join(_results_in(request))}: here is the report.",
    "programmer": _programmer,
    "critic": _critic,
    "triage": _triage,
    "seller": _seller,
    "order-tracker": _tracker,
    "returns-clerk": _returns_clerk,
}
