"""What changes in ADK's agents inside our nodes: whose model they call, and how their tools are run."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from google.adk.agents import (
    BaseAgent,
    InvocationContext,
    LlmAgent,
    LoopAgent,
    ParallelAgent,
    SequentialAgent,
)
from google.adk.events import Event
from google.adk.flows.llm_flows.base_llm_flow import BaseLlmFlow
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset

from graphtroupe.adk import internals
from graphtroupe.adk.activation import Activation, activation_of, current
from graphtroupe.adk.bridge import in_worker
from graphtroupe.adk.internals import Events
from graphtroupe.adk.model import Llm, compaction_for
from graphtroupe.adk.step import event_data, event_from
from graphtroupe.adk.tools import ToolCall, is_waiting, start_all
from graphtroupe.adk.toolsets import list_tools
from graphtroupe.events import AgentFailed
from graphtroupe.nodes.hooks import describe


@dataclass
class Part:
    """The part of an agent's loop that one node runs: a model call, or the calls in its reply."""

    reply: Event | None = None
    """The reply whose calls are to be answered. The node leaves it set until they all are."""
    responses: dict[str, Any] = field(default_factory=dict)
    """What each call has given so far, as JSON. It is stored while a person is asked about one."""


class Flow(internals.OpenFlow):
    _activation: Activation

    async def run_async(self, invocation_context: InvocationContext) -> Events:
        self._activation = activation_of(invocation_context)
        if self._activation.parent_call is None:
            invocation_context.events_compaction_config = compaction_for(self._activation)
        part: Part | None = self._activation.part
        if part is None:
            events = super().run_async(invocation_context)
        else:
            events = (
                self._tools(invocation_context, part) if part.reply else self.one_round(invocation_context)
            )
        async with aclosing(events):
            async for event in events:
                yield event

    def bind(self, llm: BaseLlm) -> BaseLlm:
        return Llm.of(llm, self._activation)

    async def prepared(self, request: LlmRequest, context: InvocationContext) -> None:
        assert isinstance(context.agent, LlmAgent)
        await Llm.of(context.agent.canonical_model, self._activation).offer_search(request)

    def name_calls(self, event: Event) -> None:
        reply = self._activation.next_id("r")
        for index, call in enumerate(event.get_function_calls()):
            call.id = f"{reply}_{index}"

    async def answer_calls(self, context: InvocationContext, event: Event, request: LlmRequest) -> Events:
        activation = self._activation
        if activation.part is not None:
            activation.part.reply = event
            activation.step.live.tools[event.id] = request.tools_dict
            return
        calls = ToolCall.each_in(event, activation, context, request.tools_dict)
        responses = await start_all(calls)
        for index, call in enumerate(calls):
            while is_waiting(responses[index]):
                responses[index] = await call.settle(responses[index])
        events = _concluded(context, responses)
        for each in events:
            yield each
        if target := events[0].actions.transfer_to_agent:
            async with aclosing(internals.get_agent_to_run(context, target).run_async(context)) as inner:
                async for each in inner:
                    yield each

    async def _tools(self, context: InvocationContext, part: Part) -> Events:
        """Makes the calls, or settles the first that waits for a person, so that no pause repeats one."""
        assert part.reply is not None
        step = self._activation.step
        if (tools := step.live.tools.get(part.reply.id)) is None:  # The turn has been resumed.
            # Without the reply, or ADK would log that it drops calls which have no response.
            earlier = [event for event in context.session.events if event.id != part.reply.id]
            before = context.model_copy(
                update={"session": context.session.model_copy(update={"events": earlier})}
            )
            request = LlmRequest()
            async with aclosing(self.prepare(before, request)) as events:
                async for event in events:
                    yield event
            tools = step.live.tools[part.reply.id] = request.tools_dict
        calls, files = ToolCall.each_in(part.reply, self._activation, context, tools), step.frame.run.files
        calls = [call for call in calls if not call.gives_task]
        if part.responses:
            stored = [part.responses[call.id] for call in calls]
            responses = await in_worker(lambda: [data and event_from(data, files) for data in stored])
            for response in filter(None, responses):
                context.session.state.update(response.actions.state_delta)
            first = next(index for index, response in enumerate(responses) if is_waiting(response))
            responses[first] = await calls[first].settle(responses[first])
        else:
            responses = await start_all(calls)
        if any(map(is_waiting, responses)):
            stored = await in_worker(lambda: [event and event_data(event, files) for event in responses])
            part.responses = {call.id: data for call, data in zip(calls, stored, strict=True)}
            return
        del step.live.tools[part.reply.id]
        part.reply, part.responses = None, {}
        for event in _concluded(context, responses):
            yield event


def _concluded(context: InvocationContext, responses: list[Any]) -> list[Event]:
    """One event for all the responses, and then the answer that `set_model_response` gave, if it did."""
    merged = internals.merge_responses(context, responses)
    answer = internals.get_structured_model_response(merged)
    return [merged, internals.create_final_model_response_event(context, answer)] if answer else [merged]


class _Overrides:
    def model(self, declared: str | BaseLlm) -> BaseLlm:
        return Llm.of(declared, current.get())

    def flow(self, own: BaseLlmFlow) -> BaseLlmFlow:
        return Flow(own)

    async def tools(
        self, toolset: BaseToolset, own: Callable[[], Awaitable[list[BaseTool]]]
    ) -> list[BaseTool]:
        return await list_tools(current.get().frame, toolset, own)

    async def run(self, agent: BaseAgent, context: InvocationContext, own: Callable[..., Events]) -> Events:
        """An agent that runs whole, because the project's code or a tool runs it."""
        activation, context = activation_of(context).child(agent.name), context.model_copy()
        internals.attach(context, activation)
        is_shown = internals.stock_class(agent) not in (SequentialAgent, ParallelAgent, LoopAgent)
        is_open = is_shown
        if is_open:
            await in_worker(activation.start)
        try:
            async with aclosing(own(agent, context)) as events:
                async for event in events:
                    if event.author == agent.name and is_shown:
                        activation.note(event)
                        if is_open and (target := event.actions.transfer_to_agent):
                            is_open = False
                            await in_worker(activation.finish, target)
                    yield event
        except GeneratorExit:  # Its caller has seen enough.
            if is_open:
                activation.finish()
            raise
        except Exception as error:
            if is_open and activation is not current.get():
                text = describe(activation.frame, error)
                await in_worker(lambda: activation.frame.emit(AgentFailed, error=text))
            raise
        await in_worker(activation.finish if is_open else activation.report_keys)


OVERRIDES = _Overrides()
