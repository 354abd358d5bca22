"""The scenarios, and the patterns that they show. Importing this loads none of them.

`graphtroupe list` waits for every import here, and `dataclasses` alone would take a third of its time.
"""

from typing import Any, NamedTuple


class Pattern(NamedTuple):
    title: str
    when: str
    """When to use it."""


class Design(NamedTuple):
    """One way to wire agents. A `Pattern` groups several."""

    title: str
    use: str
    strength: str
    weakness: str


class Scenario(NamedTuple):
    name: str
    """Its module in this package, and its id in langgraph.json."""
    title: str
    pattern: str
    """A key of `PATTERNS`."""
    summary: str
    samples: tuple[str, ...]
    image: str | None = None
    """A file in this package, which the console attaches to each sample."""
    files: tuple[str, ...] = ()
    """Or one such file for each sample, in order."""

    def load(self) -> Any:
        """The compiled graph."""
        # Imported here, because they would double the time of `graphtroupe list`.
        import importlib.util
        from pathlib import Path

        from graphtroupe.errors import UsageError

        try:
            return importlib.import_module(f"graphs.{self.name}").graph
        except ModuleNotFoundError as error:
            found = importlib.util.find_spec("tools") if (error.name or "").startswith("tools.") else None
            if found and found.origin and Path(found.origin).parents[1] != Path(__file__).parents[1]:
                raise UsageError(
                    f'{found.origin} hides the "tools" package that {self.name} needs. '
                    "Rename it, or run the scenario from another folder."
                ) from None
            raise


PATTERNS = {
    "agent": Pattern("One agent", "One instruction and a few tools are enough. Start here."),
    "delegation": Pattern("Delegation", "A model should decide who does the work."),
    "workflow": Pattern("Workflows", "You know the order of the work, so code should keep it."),
    "reasoning": Pattern("Reasoning", "A hard task gains from acting in steps, planning or self-review."),
    "application": Pattern("Applications", "Several patterns together do a whole job."),
}

# Each design, with the scenarios that show it.
_DESIGNS = {
    Design(
        "One agent",
        "Questions that one instruction can answer.",
        "A turn is one call, with nothing to wire.",
        "It knows only its training and the conversation.",
    ): ("science_teacher",),
    Design(
        "Agent with tools",
        "Answers that need live facts, or an action.",
        "The model chooses the tool and its arguments.",
        "It may skip a tool, and make the answer up.",
    ): ("stock_ticker", "latest_news"),
    Design(
        "Agent as a tool",
        "A side task whose result the caller needs.",
        "The caller keeps control, and sees only the result.",
        "It adds calls, and the helper lacks the conversation.",
    ): ("search_agent_as_tool", "content_moderation"),
    Design(
        "Transfer",
        "Requests that belong to different specialists.",
        "Each has a short instruction, and answers the user itself.",
        "A model picks the route, so it can pick wrongly.",
    ): ("support_agent",),
    Design(
        "Sequence",
        "Steps that each need the result of the one before.",
        "The order is fixed, and each step can be checked.",
        "Times add up, and an early mistake is passed on.",
    ): ("poet_and_translator", "invoice_checker"),
    Design(
        "Parallel",
        "Tasks that do not depend on each other.",
        "It takes only as long as its slowest branch.",
        "Branches cannot see each other, and reach rate limits sooner.",
    ): ("company_detective",),
    Design(
        "Loop",
        "A draft that must be revised until it passes a check.",
        "Each round mends what the last one found.",
        "Every round costs calls, and the last may still fail.",
    ): ("code_refiner",),
    Design(
        "ReAct",
        "Tasks whose next step depends on what a tool finds.",
        "It adapts as it goes, and its reasoning can be read.",
        "It can wander, or break the text format.",
    ): ("react",),
    Design(
        "Plan and solve",
        "Long tasks that split into steps in advance.",
        "Each call has one small step to do.",
        "A wrong plan is followed to its end.",
    ): ("plan_and_solve",),
    Design(
        "Reflection",
        "Work whose quality matters more than its speed.",
        "A critic finds what the first draft missed.",
        "The critic shares the model's blind spots.",
    ): ("reflection",),
    Design(
        "Desk with approvals",
        "Conversations that change orders or move money.",
        "Code keeps the records, and a person allows risky calls.",
        "There are more parts to test, and a turn may wait.",
    ): ("shop_desk",),
    Design(
        "Loop with tests",
        "Work that a program can check.",
        "The verdict comes from running it, not from a model.",
        "It is only as good as its tests.",
    ): ("tested_code",),
}
DESIGNS = {name: design for design, names in _DESIGNS.items() for name in names}
"""By scenario."""

SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario(
            "science_teacher",
            "Science teacher",
            "agent",
            "One agent explains science to teenagers, and remembers the conversation.",
            ("Why is the sky blue?", "How do vaccines work?"),
        ),
        Scenario(
            "stock_ticker",
            "Stock ticker",
            "agent",
            "An agent calls a function that gets a real share price from Yahoo Finance.",
            ("What is Apple's share price?", "How is MSFT doing?"),
        ),
        Scenario(
            "latest_news",
            "Latest news",
            "agent",
            "An agent searches the web for recent events, and cites its sources.",
            ("What is the latest news on space exploration?", "What happened in AI this week?"),
        ),
        Scenario(
            "search_agent_as_tool",
            "Search agent as a tool",
            "delegation",
            "A researcher answers by itself, and calls a search agent only for recent facts.",
            ("What is the latest news on fusion power?", "How many legs does a spider have?"),
        ),
        Scenario(
            "support_agent",
            "Support desk",
            "delegation",
            "A supervisor transfers you to a specialist. A routing demonstration: no shop is behind it.",
            ("Where is my order?", "My new router does not work."),
        ),
        Scenario(
            "poet_and_translator",
            "Poet and translator",
            "workflow",
            "In sequence, one agent writes an English poem and the next puts it into rhyming French.",
            ("Write a poem about the sea.", "A poem about a cat on a rainy day."),
        ),
        Scenario(
            "company_detective",
            "Company detective",
            "workflow",
            "Three agents research a company in parallel, and a fourth joins their findings.",
            ("Nvidia", "Tell me about Toyota."),
        ),
        Scenario(
            "code_refiner",
            "Code refiner",
            "workflow",
            "A generator and a reviewer loop until the code is approved, for at most three rounds.",
            ("Write a function that checks for palindromes.", "Write a function that merges sorted lists."),
        ),
        Scenario(
            "invoice_checker",
            "Invoice checker",
            "workflow",
            "A model copies an invoice from a file, code checks its sums, and the lines come back as CSV.",
            ("Check this sample invoice.", "Check a sample invoice that has a mistake."),
            files=("invoice.pdf", "invoice_faulty.pdf"),
        ),
        Scenario(
            "content_moderation",
            "Content moderation",
            "delegation",
            "A manager has an image's text read and judged, and gives a typed report.",
            ("Check the attached image.", "Is the text in this image harmful?"),
            "notice.png",
        ),
        Scenario(
            "react",
            "ReAct",
            "reasoning",
            "A hand-made graph thinks, acts and observes in plain text, with a real weather tool.",
            ("I am going to Beijing tomorrow. Do I need sunscreen?", "伦敦今天需要带伞吗？"),
        ),
        Scenario(
            "plan_and_solve",
            "Plan and solve",
            "reasoning",
            "A planner lists the steps, a solver does each in order, and a synthesizer answers.",
            (
                "Write a short industry report on electric vehicles, in three parts: "
                "sales, solid-state batteries and tariffs.",
                "A shop sold 15 apples on Monday, twice as many on Tuesday, and 5 fewer than that "
                "on Wednesday. How many in all?",
            ),
        ),
        Scenario(
            "reflection",
            "Reflection",
            "reasoning",
            "A programmer rewrites a function until a critic finds no better algorithm.",
            (
                "Write a function that finds all primes up to n.",
                "Write a function that gives the nth Fibonacci number.",
            ),
        ),
        Scenario(
            "shop_desk",
            "Shop desk",
            "application",
            "A made-up shop's desk keeps a cart, asks for an order's number, and has large refunds approved.",
            ("What teas do you sell?", "Where is order 1003?", "Return order 1002."),
        ),
        Scenario(
            "tested_code",
            "Tested code",
            "application",
            "A coder's function is run against tests in a sandbox, and failures go back to it.",
            (
                "Write median(numbers), so that `assert median([4, 1, 3, 2]) == 2.5` holds.",
                "Write a function that turns a number into Roman numerals.",
            ),
        ),
    )
}
