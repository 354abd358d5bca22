"""An agent's node: one request to its model, and what follows from the reply.

Tools run in nodes of their own and then come back here, so that an approval or a crash never
repeats the model call that asked for them.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from graphtroupe.declare.blocks import Agent
from graphtroupe.declare.exact import fields_of, visible
from graphtroupe.declare.options import exit_loop
from graphtroupe.declare.schemas import schema_of
from graphtroupe.declare.template import as_text
from graphtroupe.declare.tools import EXIT, REQUEST, argument_types
from graphtroupe.errors import LimitError, ModelError, OutputError, StepError
from graphtroupe.events import AgentFinished, Notice, ToolFinished, ToolStarted
from graphtroupe.nodes import log
from graphtroupe.nodes.answers import Answer, Misfit, answer_entry, answer_in, given_by_code, parse, spoken
from graphtroupe.nodes.calls import Sorted, sort_calls
from graphtroupe.nodes.conversation import result_message
from graphtroupe.nodes.prompt import Asker
from graphtroupe.nodes.tools import tools_of
from graphtroupe.nodes.transfer import ARGUMENT, hand_to_active, transfer, transfer_spec
from graphtroupe.nodes.user_code import blamed, hooks_of, reported
from graphtroupe.nodes.view import Outcome, View
from graphtroupe.wiring import fallback_key

ATTEMPTS = 3  # At an answer that fits the schema, or a call that exists.

_EXIT_SPEC = {
    "name": EXIT,
    "description": exit_loop.__doc__,
    "parameters": {"type": "object", "properties": {}},
}


def run_agent(view: View) -> Outcome:
    came_back = next((e["kind"] == "result" for e in reversed(view.own_log) if e["kind"] != "spent"), False)
    waiting = log.last(view.own_log, "call") if came_back else None
    if waiting is None and view.site.children and (handed := hand_to_active(view)):
        return handed
    view = view.in_span(waiting["span"]) if waiting else view
    with reported(view.frame):
        activation = _Activation(view)
        return activation.go_on(waiting["then"]) if waiting else activation.begin()


class _Activation:
    def __init__(self, view: View) -> None:
        assert isinstance(view.site.block, Agent) and view.site.schema is not None
        self._view, self._frame, self._site = view, view.frame, view.site
        self._agent, self._schema = view.site.block, view.site.schema
        self._hooks = hooks_of(view)

    def begin(self) -> Outcome:
        self._view.announce()
        arguments = self._arguments()
        if (given := self._hooks.before("before_agent")) is not None:
            value = self._hooks.checked("before_agent", self._clean, given)
            return self._conclude(Answer(value), exits=False)
        return self._think(arguments)

    def go_on(self, then: Mapping[str, Any] | None) -> Outcome:
        """After the tools: take the transfer or exit that came with them, or ask again."""
        if then is None:
            return self._think(self._arguments())
        if "transfer" in then:
            return transfer(self._view, then["transfer"])
        return self._finish(Answer(**then["answer"]) if then["answer"] else None, exits=True)

    def _think(self, arguments: Mapping[str, Any]) -> Outcome:
        tools, targets = tools_of(self._view), self._site.transfer_targets()
        specs = [tool.spec for tool in tools.values()]
        specs += [transfer_spec(targets)] if targets else []
        specs += [_EXIT_SPEC] if self._site.exits else []
        asker = Asker(self._view, self._hooks, arguments, specs)
        outcome = self._converse(asker, list(tools), [target.name for target in targets])
        self._frame.run.recount(self._frame.task, 0)
        outcome.entries.insert(0, {"kind": "spent", "task": self._frame.task, "calls": asker.calls})
        return outcome

    def _converse(self, asker: Asker, tools: list[str], targets: list[str]) -> Outcome:
        corrections: list[BaseMessage] = []
        attempt = 0
        while True:
            attempt += 1
            reply, genuine = asker.ask(corrections)
            prefix = f"{self._frame.task}-t{attempt}."
            calls = sort_calls(reply, prefix, tools, targets, exits=self._site.exits)
            try:
                if outcome := self._act(reply, calls, has_tools=bool(tools)):
                    return outcome
            except Misfit as misfit:
                if not genuine:
                    self._hooks.checked("model", self._clean, spoken(reply))
                if attempt == ATTEMPTS:
                    return self._finish(self._fall_back(misfit), exits=calls.control is not None)
                self._frame.emit(Notice, text=f'The answer of "{self._site.name}" was sent back: {misfit}.')
                complaint = f"That answer does not fit the schema: {misfit}. Give it again, corrected."
                corrections += [AIMessage(spoken(reply) or "…"), HumanMessage(complaint)]
                continue
            self._show_refused(calls)
            if attempt == ATTEMPTS:
                problem = calls.calls[0]["problem"]
                raise ModelError(f'Agent "{self._site.name}" made a wrong call {ATTEMPTS} times. {problem}')
            results = (result_message(call, calls.settled[call["id"]]) for call in calls.calls)
            corrections += [AIMessage(**calls.message), *results]

    def _act(self, reply: AIMessage, calls: Sorted, *, has_tools: bool) -> Outcome | None:
        """None if every call was wrong and there is no tools node to say so. Raises `Misfit`."""
        if not calls.calls:
            return self._finish(answer_in(reply, self._schema), exits=False)
        then: dict[str, Any] | None = None
        if calls.control and calls.control["name"] == EXIT:
            then = {"answer": vars(answer_in(reply, self._schema)) if spoken(reply).strip() else None}
        elif calls.control:
            then = {"transfer": calls.control["args"][ARGUMENT]}
        if calls.to_run or (has_tools and then is None and self._site.has_tools_node):
            return self._start_tools(calls, then)
        if then is None:
            return None
        self._show_refused(calls)
        return self.go_on(then)

    def _start_tools(self, calls: Sorted, then: dict[str, Any] | None) -> Outcome:
        name, span, limit = self._site.name, self._frame.span, self._frame.run.settings.max_tool_rounds
        if sum(entry["span"] == span for entry in log.only(self._view.own_log, "call")) >= limit:
            raise LimitError(
                f'Agent "{name}" reached its limit of {limit} rounds of tool calls without answering. '
                "Raise GRAPHTROUPE_MAX_TOOL_ROUNDS to allow more."
            )
        sent = calls.to_run or [calls.calls[0]]  # A tools node is the only way back to this one.
        entries: list[log.Entry] = [
            {
                "kind": "call",
                "agent": name,
                "span": span,
                "message": calls.message,
                "calls": calls.calls,
                "then": then,
            }
        ]
        for call in (call for call in calls.calls if call not in sent):
            result = {"call": call["id"], "text": calls.settled[call["id"]], "error": call.get("problem")}
            entries.append({"kind": "result", "agent": name, **result, "unseen": "problem" not in call})
        self._show_refused(replace(calls, calls=[call for call in calls.calls if call not in sent]))
        tasks = [("" if "problem" in call else call["name"], {"call": call["id"]}) for call in sent]
        return Outcome(entries, send=tasks)

    def _show_refused(self, calls: Sorted) -> None:
        for call in (call for call in calls.calls if "problem" in call):
            about = {"call": call["id"], "name": call["name"]}
            self._frame.emit(ToolStarted, **about, args=call["args"])
            self._frame.emit(ToolFinished, **about, result=calls.settled[call["id"]], error=call["problem"])

    def _fall_back(self, misfit: Misfit) -> Answer:
        name, fallback = self._site.name, self._agent.fallback
        error = OutputError(
            f'Agent "{name}" broke its output schema {ATTEMPTS} times: {misfit}.', misfit.value
        )
        if fallback is None:
            raise error
        with blamed(self._frame, f'The fallback of "{name}"'):
            value = self._clean(self._frame.call(fallback, error) if callable(fallback) else fallback)
        self._frame.emit(Notice, text=f"{error} Its fallback is used.")
        return Answer(value, fell_back=True)

    def _finish(self, answer: Answer | None, *, exits: bool) -> Outcome:
        if answer is not None and self._hooks.has("after_agent"):
            value = self._after_agent(answer.value)
            answer = answer if value == answer.value else Answer(value, fell_back=answer.fell_back)
        return self._conclude(answer, exits=exits)

    def _after_agent(self, stored: Any) -> Any:
        current = self._schema.restore(stored)

        def clean(returned: Any) -> Any:
            nonlocal current
            if returned is not current:  # What a hook hands back as it got it has been validated.
                current = self._schema.restore(self._clean(returned))
            return current

        first, before = current, self._schema.dump(current)
        self._hooks.after("after_agent", result=current, clean=clean)
        if current is first and self._hooks.checked("after_agent", self._schema.dump, current) == before:
            return stored
        return self._hooks.checked("after_agent", self._schema.dump_changed, current)

    def _conclude(self, answer: Answer | None, *, exits: bool) -> Outcome:
        name, key = self._site.name, self._agent.output_key
        outcome = Outcome(route=log.EXIT if exits else log.DONE)
        if answer is None:
            outcome.entries.append({"kind": "withdraw", "agent": name})
        else:
            outcome.entries.append(
                answer_entry(name, self._message_id(answer), answer.value, key, answer.extras)
            )
            if key is not None and answer.value is not None:
                outcome.keys[key] = answer.value
            if key is not None and self._agent.fallback is not None:
                outcome.keys[fallback_key(key)] = answer.fell_back
        if exits:
            outcome.entries.append({"kind": "exit"})
        text = None if answer is None else as_text(answer.value)
        self._frame.emit(AgentFinished, answer=text, keys=visible(outcome.keys), exited_loop=exits)
        return outcome

    def _message_id(self, answer: Answer) -> str:
        """The id that the tokens were streamed under, so that Studio does not show the answer twice."""
        streamed, run = answer.streamed_as or "", self._frame.run
        usable = run.listener is None and streamed.startswith("lc_run") and run.first_time(streamed)
        return (
            streamed
            if usable and all(m.id != streamed for m in self._view.scope.earlier)
            else self._frame.task
        )

    def _clean(self, value: Any) -> Any:
        return given_by_code(value, self._schema)

    def _arguments(self) -> dict[str, Any]:
        """The fields of the user's message, for an agent with an `input_schema` that is not a tool."""
        annotation = self._agent.input_schema
        if annotation is None or self._site.role == "tool":
            return {}
        try:
            value = parse(self._view.scope.message, schema_of(annotation))
        except Misfit as misfit:
            problem = str(misfit).replace("the answer", "it")
            raise StepError(
                f'The message does not fit the input_schema of "{self._site.name}": {problem}.'
            ) from None
        return {REQUEST: value} if argument_types(annotation) == {REQUEST: annotation} else fields_of(value)
