"""Short, separate questions that a model without tool calling can answer well.

Asked to choose an action in the middle of a conversation, such a model does no better than chance.
Here it writes nothing: each answer is read from its token probabilities. The worked examples come
first and never change, so the prompt cache holds them.
"""

import re
from collections.abc import Mapping, Sequence

from graphtroupe.models.local.exchange import Exchange
from graphtroupe.models.local.server import Chat

SMALL_TALK = "Chats, greets and answers general questions."

_TOOL_THRESHOLD = 0.7  # Above a half, because the model leans towards whichever option comes first.
_STEPS_THRESHOLD = 0.38  # Below a half, because it leans towards "or".

_TYPICAL = 'Job: {}\nA typical message that someone sends to an assistant with this job: "'

Examples = Sequence[tuple[str, str]]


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


def needs_tool(exchange: Exchange, job: str, tools: Mapping[str, str], message: str) -> bool:
    examples = [
        *_TOOL_EXAMPLES,
        (f"{_menu(job, tools)}Hey there", "none"),
        *((f"Message: {_brief(description)}", name) for name, description in tools.items()),
        ("Message: Explain what a metaphor is.", "none"),
    ]
    task = "Pick the option that fits each message best. Reply with its name."
    return (
        _share(exchange, _quiz(task, examples, f"Message: {_brief(message)}"), [*tools], "none")
        > _TOOL_THRESHOLD
    )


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


def steps(exchange: Exchange, job: str, tools: Sequence[str]) -> list[str]:
    """The tools in order, if the job calls them one after another; empty if they are alternatives."""
    places = {name: re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", job) for name in tools}
    named = [name for _, name in sorted((found.start(), name) for name, found in places.items() if found)]
    if len(named) < 2:
        return []
    task = (
        'Sum up each job as "A then B" if its tools are steps in a row, '
        'or as "A or B" if they are alternatives.'
    )
    quiz = _quiz(task, _STEP_EXAMPLES, f"Job: {_brief(job, 600)}")
    quiz.append({"role": "assistant", "content": named[0]})
    return named if _share(exchange, quiz, ["then"], "or") > _STEPS_THRESHOLD else []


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
