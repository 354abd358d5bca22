"""Tools, transfers and `exit_loop` for a model that was never taught to call a tool.

Asked to choose an action in the middle of a conversation, such a model does no better than chance. So each
choice is a short, separate question, whose answer is read from the model's token probabilities. The worked
examples come first and never change, so the prompt cache holds them.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from graphtroupe.models.local.generation import Exchange
from graphtroupe.models.local.messages import Situation, plain_chat, situation
from graphtroupe.models.local.server import Chat, Completion
from graphtroupe.models.local.turn import EXIT, TRANSFER, Turn, targets_of

_MOST_CALLS = 3
# In nats. A supervisor's description, and an agent's own long instruction, fit almost any message.
_BROAD = -4.0
_REVIEW = "Give your verdict in a few sentences: say what is wrong and must change, or that all is correct."
SMALL_TALK = "Chats, greets and answers general questions."

_TOOL_THRESHOLD = 0.7  # Above a half, because the model leans towards whichever option comes first.
_STEPS_THRESHOLD = 0.38  # Below a half, because it leans towards "or".

_SENTENCE_BREAK = re.compile(r"(?<=[.!?。\n])\s*")
_CONDITION = re.compile(r"\b(if|when|whenever|unless)\b", re.IGNORECASE)

_TYPICAL = 'Job: {}\nA typical message that someone sends to an assistant with this job: "'

Examples = Sequence[tuple[str, str]]


def guided_reply(exchange: Exchange) -> Completion:
    request, turn = exchange.request, Turn()
    now = situation(request)
    tools = {tool["name"]: tool for tool in request.tools}
    tools.pop(TRANSFER, None)
    may_exit = tools.pop(EXIT, None) is not None
    about = {name: tool.get("description") or name for name, tool in tools.items()}

    if not turn.answered:
        if transfer := guided_transfer(exchange, turn):
            return transfer
        if name := _next_tool(exchange, now, about):
            return _call(exchange, now, tools[name])

    reply = _answer(exchange, may_exit)
    if request.schema:
        turn.note_answer()
    if may_exit and reply.finish == "stop" and reply.text.strip() and approves(exchange, reply.text):
        reply.calls = _calling(EXIT, [{}]).calls
    return reply


def guided_transfer(exchange: Exchange, turn: Turn) -> Completion | None:
    """The call that hands the message on, if another agent's description fits it better."""
    tools, now = {tool["name"]: tool for tool in exchange.request.tools}, situation(exchange.request)
    if TRANSFER not in tools or now.called:
        return None
    targets = targets_of(tools.pop(TRANSFER))
    about = {name: tool.get("description") or name for name, tool in tools.items() if name != EXIT}
    if not (target := _route(exchange, now, turn.open_targets(targets), about, turn.path)):
        return None
    turn.note_transfer(target, targets)
    return _calling(TRANSFER, [{"agent_name": target}])


def _route(
    exchange: Exchange, now: Situation, targets: dict[str, str], tools: dict[str, str], path: tuple[str, ...]
) -> str | None:
    if not targets or not now.message.strip():
        return None
    # A sentence that names another agent describes that agent's work, and would draw its messages here.
    sentences = _SENTENCE_BREAK.split(now.job)
    own_job = " ".join(part for part in sentences if not any(name in part for name in targets))
    options: list[tuple[str | None, str, float]] = [
        *((name, text, _BROAD if name in path else 0) for name, text in targets.items()),
        (None, own_job, _BROAD),
        *((None, text, 0) for text in (*tools.values(), SMALL_TALK)),
    ]
    return options[likeliest(exchange, now.message, [option[1:] for option in options])][0]


def _next_tool(exchange: Exchange, now: Situation, tools: dict[str, str]) -> str | None:
    """No tool is called twice for one message, so the model cannot get stuck on one."""
    if not tools or now.failed:
        return None
    steps = ordered_steps(exchange, now.job, list(tools))
    if now.called:
        return next((name for name in steps if name not in now.called), None)
    # A typed answer has no room for small talk, and would be made up without the steps.
    is_bound_to_steps = steps and exchange.request.schema
    if not is_bound_to_steps and tool_odds(exchange, now.job, tools, now.message) <= _TOOL_THRESHOLD:
        return None
    if steps or len(tools) == 1 or not now.message.strip():
        return next(iter(steps or tools))
    return list(tools)[likeliest(exchange, now.message, [(text, 0) for text in tools.values()])]


def _call(exchange: Exchange, now: Situation, tool: dict[str, Any]) -> Completion:
    name, schema = tool["name"], dict(tool.get("parameters") or {})
    if not schema.get("properties"):
        return _calling(name, [{}])
    shared = {key: schema.pop(key) for key in ("$defs", "definitions") if key in schema}
    fields = "".join(
        f"\n- {key}: {value.get('description') or value.get('type', 'value')}"
        for key, value in schema["properties"].items()
    )
    closing = (
        f"Do not reply yet. Call {name}: {tool.get('description', '')}\nIts arguments:{fields}\n"
        "Take their values from the text above. Write a JSON list, with one object of arguments per call."
    )
    calls = {"type": "array", "items": schema, "minItems": 1, "maxItems": _MOST_CALLS, **shared}
    reply = exchange.json(plain_chat(exchange.request, closing), calls, temperature=0)
    if reply.finish != "stop":
        return reply
    kept: list[dict[str, Any]] = []
    for arguments in json.loads(reply.text):
        if is_asked_for(arguments, kept, now.message):
            kept.append(arguments)
    return _calling(name, kept)


def is_asked_for(arguments: dict[str, Any], earlier: Sequence[dict[str, Any]], message: str) -> bool:
    """A small model likes to go on calling, so a tool's further call must be for what the message names."""
    if not earlier:
        return True
    new = [str(value).lower() for key, value in arguments.items() if value != earlier[0].get(key)]
    named = (re.search(rf"(?<![a-z0-9]){re.escape(text)}(?![a-z0-9])", message.lower()) for text in new)
    repeated = any(str(arguments).lower() == str(each).lower() for each in earlier)
    return bool(new) and not repeated and all(named)


def _calling(name: str, calls: list[dict[str, Any]]) -> Completion:
    return Completion(
        calls={i: {"name": name, "arguments": json.dumps(args)} for i, args in enumerate(calls)}
    )


def _answer(exchange: Exchange, reviewing: bool) -> Completion:
    request = exchange.request
    if request.schema:
        return exchange.answer(plain_chat(request), request.schema)
    return exchange.text(plain_chat(request, _REVIEW if reviewing else None))


def _brief(text: str, length: int = 300) -> str:
    return " ".join(text.split())[:length]


def likeliest(exchange: Exchange, message: str, jobs: Sequence[tuple[str, float]]) -> int:
    """The index of the job that `message` is likeliest to be sent to. Each has a head start, in nats.

    A small model is poor at naming the right job, but good at telling what is typical of each.
    A message that cannot be scored goes to the last job.
    """
    prompts = [_TYPICAL.format(_brief(job)) for job, _ in jobs]
    scores = exchange.likelihoods(prompts, _brief(message))
    return max(range(len(scores)), key=lambda index: scores[index] + jobs[index][1], default=len(jobs) - 1)


def _menu(job: str, tools: Mapping[str, str]) -> str:
    options = {**tools, "none": "Greetings, thanks, small talk and general knowledge."}
    lines = [f"- {name}: {_brief(description)}" for name, description in options.items()]
    return "\n".join([f"Job: {_brief(job)}", "Options:", *lines, "", "Message: "])


_WEATHER = _menu(
    "Help travellers with the weather.", {"get_forecast": "Get the weather forecast for a city."}
)
_LIBRARY = _menu(
    "Find three books by the author that the user names.", {"find_book": "Search the library catalogue."}
)
_TOOL_EXAMPLES = (
    (f"{_WEATHER}Do I need an umbrella in Oslo?", "get_forecast"),
    ("Message: Hey there", "none"),
    ("Message: What is a cyclone?", "none"),
    ("Message: Good evening! Could you look at Lima?", "get_forecast"),
    ("Message: What can you help with?", "none"),
    (f"{_LIBRARY}Tell me about Jane Austen", "find_book"),
    ("Message: Great, thank you", "none"),
)


def tool_odds(exchange: Exchange, job: str, tools: Mapping[str, str], message: str) -> float:
    """The probability that the message calls for one of the tools."""
    examples = [
        *_TOOL_EXAMPLES,
        (f"{_menu(job, tools)}Hey there", "none"),
        *((f"Message: {_brief(description)}", name) for name, description in tools.items()),
        ("Message: Explain what a metaphor is.", "none"),
    ]
    task = "Pick the option that fits each message best. Reply with its name."
    return _share(exchange, _quiz(task, examples, f"Message: {_brief(message)}"), [*tools], "none")


_STEP_EXAMPLES = (
    ("Job: Fetch the page with download, then give it to summarise.", "download then summarise"),
    ("Job: Use get_time for the time and convert for currencies.", "get_time or convert"),
    (
        "Job: Ask the lawyer about contracts and the doctor about health, then write the answer.",
        "lawyer or doctor",
    ),
    (
        "Job: Have the architect make a design and the builder carry it out. Report the result.",
        "architect then builder",
    ),
    ("Job: You run a workshop. 1. Call measure. 2. Call cut with the size.", "measure then cut"),
    (
        "Job: You help cooks. Call find_recipe when they want a dish. If they need units, call convert.",
        "find_recipe or convert",
    ),
)


def ordered_steps(exchange: Exchange, job: str, tools: Sequence[str]) -> list[str]:
    """The tools in order, if the job calls them one after another; empty if they are alternatives."""
    places = {name: re.search(_whole(name), job) for name in tools}
    named = [name for _, name in sorted((found.start(), name) for name, found in places.items() if found)]
    later = _SENTENCE_BREAK.split(job.partition(named[0])[2]) if named else []
    named[1:] = [name for name in named[1:] if not any(_is_optional(name, sentence) for sentence in later)]
    if len(named) < 2:
        return []
    task = (
        'Sum up each job as "A then B" if its tools are steps in a row, '
        'or as "A or B" if they are alternatives.'
    )
    quiz = _quiz(task, _STEP_EXAMPLES, f"Job: {_brief(job, 600)}")
    quiz.append({"role": "assistant", "content": named[0]})
    return named if _share(exchange, quiz, ["then"], "or") > _STEPS_THRESHOLD else []


def _whole(name: str) -> str:
    return rf"(?<![\w-]){re.escape(name)}(?![\w-])"


def _is_optional(tool: str, sentence: str) -> bool:
    """A step is called unasked. The model would take "checkout when the customer says so" for one."""
    name = _whole(tool)
    is_alternative = re.search(rf"\bor\W+{name}|{name}\W+or\b", sentence)
    return bool(is_alternative or (re.search(name, sentence) and _CONDITION.search(sentence)))


_REVIEW = "Review: {}\nDoes it find a fault or ask for a change?"
_REVIEW_EXAMPLES = (
    ("The essay is clear and well argued. I have nothing to add.", "no"),
    ("The opening is good, but the second paragraph should give a source.", "yes"),
    ("The total is wrong: it leaves out the tax.", "yes"),
    ("The query joins the two tables and returns the right rows.", "no"),
    ("Works well. Consider a shorter title.", "yes"),
    ("Approved. exit_loop", "no"),
)


def approves(exchange: Exchange, review: str) -> bool:
    task = "You read reviews and say whether they ask for a change. Reply yes or no."
    examples = [(_REVIEW.format(text), answer) for text, answer in _REVIEW_EXAMPLES]
    return _share(exchange, _quiz(task, examples, _REVIEW.format(_brief(review, 1200))), ["no"], "yes") > 0.5


def _quiz(task: str, examples: Examples, question: str) -> Chat:
    chat = [{"role": "system", "content": task}]
    for asked, answer in examples:
        chat += [{"role": "user", "content": asked}, {"role": "assistant", "content": answer}]
    return [*chat, {"role": "user", "content": question}]


def _share(exchange: Exchange, quiz: Chat, answers: Sequence[str], other: str) -> float:
    """The probability that the reply is one of `answers` and not `other`."""
    odds = [(token.strip(), chance) for token, chance in exchange.first_tokens(quiz).items() if token.strip()]
    pro = sum(chance for token, chance in odds if any(answer.startswith(token) for answer in answers))
    contra = sum(chance for token, chance in odds if other.startswith(token))
    return pro / (pro + contra) if pro else 0
