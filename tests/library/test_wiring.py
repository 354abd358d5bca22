"""What `build` refuses, before any model is called."""

import pytest
from pydantic import BaseModel

from graphtroupe import Agent, ForEach, Hooks, Loop, Parallel, Sequential, Step, Tool, build, exit_loop
from tests.support.teams import problem, problems


class Verdict(BaseModel):
    ok: bool
    reason: str


def writer(name="writer", key="poem", **options):
    return Agent(name, "Write.", output_key=key, description="Writes.", **options)


def reader(text="{poem}", name="reader"):
    return Agent(name, text, description="Reads.")


def add(a: int, b: int) -> int:
    return a + b


def test_a_key_that_nobody_writes_gets_the_nearest_name():
    text = problem(Sequential("s", [writer(), reader("{peom}")]))
    assert text.startswith("s > reader:")
    assert '"peom", which nobody writes' in text
    assert 'Did you mean "poem"?' in text


def test_an_optional_read_of_an_unknown_key_is_a_typo_too():
    assert "nobody writes" in problem(Sequential("s", [writer(), reader("{peom?}")]))


@pytest.mark.parametrize(
    ("root", "reason"),
    [
        (Sequential("s", [reader(), writer()]), "too early"),
        (Sequential("s", [reader("{poem?}"), writer()]), "too early"),
        (Agent("a", "{poem}", output_key="poem"), "too early"),
        (Parallel("p", [writer(), reader()]), "sibling branch"),
        (Loop("l", [reader(), writer()], max_iterations=2), 'first round of "l"'),
        (Loop("l", [reader("{l.outcome}")], max_iterations=2), "too early"),
        (Sequential("s", [Agent("boss", "", sub_agents=[writer()]), reader()]), "only some routes"),
        (Sequential("s", [writer(sub_agents=[reader("", "other")]), reader()]), "only some routes"),
        (
            Sequential("s", [Loop("l", [writer(tools=[exit_loop])], max_iterations=2), reader()]),
            "some routes",
        ),
        (
            Sequential(
                "s", [Loop("l", [writer("a", "x", tools=[exit_loop]), writer()], max_iterations=2), reader()]
            ),
            "only some routes",
        ),
        (Sequential("s", [Parallel("p", [writer()], optional=["writer"]), reader()]), "only some routes"),
        (Sequential("s", [Agent("a", "", tools=[writer()]), reader()]), "nobody writes"),
        (Sequential("s", [writer(), Agent("a", "", tools=[reader()])]), "sees only its own keys"),
    ],
)
def test_a_read_that_may_find_nothing_is_refused(root, reason):
    assert reason in problem(root)


@pytest.mark.parametrize(
    "root",
    [
        Loop("l", [reader("{poem?}"), writer()], max_iterations=2),
        Sequential("s", [writer("boss", sub_agents=[writer()]), reader()]),
        Sequential(
            "s", [Loop("l", [writer(), writer("b", "x", tools=[exit_loop])], max_iterations=2), reader()]
        ),
        Sequential("s", [writer("first"), Parallel("p", [writer(), reader()])]),
        Sequential("команда", [writer("诗人", "诗-句"), writer("b", "कविता"), reader("{诗-句} {कविता}")]),
    ],
)
def test_a_read_that_always_finds_its_key_is_accepted(root):
    assert root.name == build(root).name


def test_parallel_writers_conflict_at_any_depth():
    text = problem(Parallel("p", [writer("a"), Sequential("s", [reader(""), writer("b")])]))
    assert text.startswith("p > s > b:")
    assert '"poem", and so does "a"' in text


def test_writers_must_agree_on_the_type():
    text = problem(Sequential("s", [writer("a"), writer("b", output_schema=Verdict)]))
    assert 'as Verdict, but "a" has it as str' in text


def test_fields_are_checked():
    judge = writer(key="verdict", output_schema=Verdict)
    text = problem(Sequential("s", [judge, reader("{verdict.reson}")]))
    assert 'no field "reson". Did you mean "reason"?' in text
    assert 'no field "x"' in problem(Sequential("s", [judge, reader("{verdict.reason.x}")]))
    assert "output_schema" in problem(Sequential("s", [writer(), reader("{poem.title}")]))


def test_a_parameter_of_the_wrong_type_is_refused():
    def double(poem: int) -> int:
        return 2 * poem

    assert '"poem" as int, but it is str' in problem(Sequential("s", [writer(), Step("double", double)]))


@pytest.mark.parametrize(
    ("root", "reason"),
    [
        (Agent("a", "", tools=[exit_loop]), "no loop to end"),
        (Loop("l", [Agent("a", "", tools=[writer(tools=[exit_loop])])], max_iterations=2), "no loop to end"),
        (Loop("l", [writer()], max_iterations=0), "max_iterations is 0"),
        (Loop("l", [writer()], max_iterations="3"), "whole number"),
        (Sequential("s", []), "empty"),
        (Parallel("p", []), "empty"),
        (Sequential("s", [add]), "not a block"),
        (Agent("", ""), "name is empty"),
        (Agent("user", ""), "reserved"),
        (Agent("a:b", ""), "':'"),
        (Agent("a|b", ""), "'|'"),
        (Sequential("s", [reader(""), reader("")]), "duplicate"),
        (Sequential("s", [same := reader(""), same]), "duplicate"),
        (Agent("a", "", sub_agents=[Agent("b", "")]), "sub-agent has no description"),
        (Agent("a", "", tools=[Agent("b", "")]), "tool has no description"),
        (Agent("a", "", tools=[add, add]), "duplicate"),
        (Agent("a", "", tools=[lambda: 1]), "ASCII letters"),
        (Agent("a", "", tools=["add"]), "not a function"),
        (Agent("a", "", tools=[Tool(add, approval=lambda c: True)]), 'reads "c"'),
        (Agent("a", "", hooks=Hooks(before_model=lambda: None)), "(context, request)"),
        (Agent("a", "", transfer_to=["boss"]), "transfer_to"),
        (Agent("a", "", history=-1), "history"),
        (Agent("a", None), "The instruction"),
        (Agent("a", "", output_schema=type("Plain", (), {})), "JSON cannot hold"),
        (Agent("a", "", output_schema=list[int], fallback=["x"]), "fallback breaks the schema"),
        (Parallel("p", [writer()], optional=["writr"]), 'Did you mean "writer"?'),
        (Sequential("s", [writer(), ForEach("e", reader("{item}"), over="poem")]), "not a list"),
        *(
            (writer(key=key), "reserved")
            for key in ("messages", "today", "__interrupt__", "checkpoint_id", "_log")
        ),
        *((writer(key=key), "cannot be a key") for key in ("", "a b", "a:b", "a|b", "a.b")),
    ],
)
def test_a_malformed_block_is_refused(root, reason):
    assert reason in problem(root)


def test_every_problem_is_reported_at_once_with_its_place_and_a_fix():
    found = problems(
        Sequential(
            "s", [reader("{nothing}"), Loop("l", [], max_iterations=0), Agent("user", "", tools=[exit_loop])]
        )
    )
    assert [each.path[-1] for each in found] == ["reader", "l", "l", "user", "user"]
    assert all(each.fix and each.source.startswith(__file__) for each in found)


def test_the_root_must_be_a_block():
    assert "Sequential" in problem([writer()])


def test_a_definition_is_immutable_and_serves_several_trees():
    tools = [add]
    shared = writer(tools=tools)
    tools.append(add)
    with pytest.raises(AttributeError):
        shared.name = "other"
    assert "writer" in build(Sequential("s", [shared])).nodes
    assert "writer" in build(Agent("boss", "", sub_agents=[shared])).nodes


def test_keys_of_a_for_each_body_are_private():
    plan = writer(key="plan", output_schema=list[str])
    each = ForEach("each", writer("solver", "note"), over="plan", output_key="results")
    assert "private to each item" in problem(Sequential("s", [plan, each, reader("{note}")]))
    assert "both inside a ForEach and outside" in problem(Sequential("s", [plan, writer("b", "note"), each]))
    racing = ForEach("each", reader("{results}"), over="plan", output_key="results", concurrency=2)
    assert "concurrently" in problem(Sequential("s", [plan, racing]))


def test_the_global_instruction_and_kept_keys_are_checked():
    pair = Sequential("s", [writer(), reader()])
    assert 'The global instruction reads "poem"' in problem(pair, instruction="{poem}")
    assert 'Did you mean "poem"?' in problem(pair, keep=["peom"])
    assert "optional input" in problem(reader("{topic}"), inputs={"topic": str | None})
