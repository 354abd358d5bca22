"""Compares what a turn did with what its case expects."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from graphtroupe.evals.cases import Average, ExpectedCall, Turn
from graphtroupe.evals.matching import at, shown
from graphtroupe.evals.trajectory import ToolUse, Trajectory


@dataclass(frozen=True)
class Check:
    kind: str
    """"status", "route", "tools", "keys", "reply", "question", "judge" or the name of an ADK criterion."""
    problem: str | None
    turn: int | None = None
    """From 1. None for a check of the whole case."""


def check_turn(
    turn: Turn, actual: Trajectory, parallels: Collection[str]
) -> Iterator[tuple[str, str | None]]:
    """Each kind of check that the turn asks for, with its problem. `parallels` names the `Parallel`s."""
    yield "status", _status(turn, actual)
    if turn.route is not None:
        yield "route", _route(turn.route, actual, parallels)
    if turn.tools is not None:
        yield "tools", _tools(turn.tools, actual.tools, turn.other_tools)
    if turn.keys:
        state = actual.result.state
        wrong = [f"{name} {why}" for name, test in turn.keys.items() if (why := test(at(state, name)))]
        yield "keys", "; ".join(wrong) or None
    if turn.reply is not None:
        why = turn.reply(actual.result.reply)
        yield "reply", why and f"it {why}"
    if turn.question is not None:
        why = turn.question(asked) if (asked := actual.result.question) else "was never asked"
        yield "question", why and f"it {why}"


def check_average(average: Average, turns: Sequence[Trajectory]) -> Check:
    scores = [average.score(index, actual) for index, actual in enumerate(turns)]
    if (mean := sum(scores) / len(scores)) >= average.threshold:
        return Check(average.name, None)
    worst = scores.index(min(scores))
    detail = f"in turn {worst + 1} {average.explain(worst, turns[worst])}"
    return Check(average.name, f"{mean:.2f} is below {average.threshold:g}; {detail}")


def _status(turn: Turn, actual: Trajectory) -> str | None:
    result = actual.result
    if result.status == turn.status:
        return None
    if result.approvals:
        return f"it waits for approval of {result.approvals[0].name}; answer with `approve: true` or false"
    if result.status == "paused" and result.question:
        return f"it asks {shown(result.question)}; expect that with `question:`, and answer in the next turn"
    return result.error or f"it is {result.status}, not {turn.status}"


def _route(wanted: str | Sequence[str], actual: Trajectory, parallels: Collection[str]) -> str | None:
    if isinstance(wanted, str):
        return None if actual.speaker == wanted else f"{actual.speaker or 'nobody'} replied, not {wanted}"

    def follows(later: int, earlier: int) -> bool:
        one, other = actual.route[later], actual.route[earlier]
        parting = next((depth for depth, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), 0)
        return later > earlier or (parting > 0 and one[parting - 1] in parallels)

    found: list[int] = []
    for name in wanted:
        places = (index for index, path in enumerate(actual.route) if path[-1] == name)
        place = next((index for index in places if all(follows(index, other) for other in found)), None)
        if place is None:
            went = " > ".join(path[-1] for path in actual.route) or "nowhere"
            return f"it went {went}, not {' > '.join(wanted)}"
        found.append(place)
    return None


def _tools(wanted: Sequence[ExpectedCall], made: Sequence[ToolUse], others: bool) -> str | None:
    partner: dict[int, ExpectedCall] = {}

    def pair(expected: ExpectedCall, tried: set[int]) -> bool:
        """A loose expectation gives up its call to a stricter one, if another call serves it."""
        for index, call in enumerate(made):
            if index not in tried and call.name == expected.name and not expected.args(call.args):
                tried.add(index)
                if index not in partner or pair(partner[index], tried):
                    partner[index] = expected
                    return True
        return False

    missing = [expected for expected in wanted if not pair(expected, set())]
    extra = [call for index, call in enumerate(made) if index not in partner]
    for expected in missing:
        if near := next((call for call in extra if call.name == expected.name), None):
            return f"the call of {near.name} {expected.args(near.args)}"
        again = " again" * any(call.name == expected.name for call in made)
        return f"{expected.name} was not called{again}"
    return (
        f"{extra[0].name} {shown(extra[0].args)} was called, and not expected"
        if extra and not others
        else None
    )
