"""Our every use of ADK's private APIs in running agents. pyproject.toml bounds its version."""

import copy
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol

from google.adk.agents import (
    BaseAgent,
    InvocationContext,
    LlmAgent,
    LoopAgent,
    ParallelAgent,
    SequentialAgent,
)
from google.adk.agents._agent_router import find_agent_to_run, is_transferable_across_agent_tree
from google.adk.agents.llm.task._finish_task_tool import is_finish_task_terminal_fr
from google.adk.apps.app import EventsCompactionConfig
from google.adk.apps.compaction import _run_compaction_for_sliding_window_config as compact
from google.adk.apps.llm_event_summarizer import LlmEventSummarizer
from google.adk.events import Event
from google.adk.flows.llm_flows.base_llm_flow import BaseLlmFlow
from google.adk.flows.llm_flows.core._function_call_postprocessor import get_agent_to_run
from google.adk.flows.llm_flows.extensions._agent_transfer import _get_transfer_targets as transfer_targets
from google.adk.flows.llm_flows.prompt._schema import (
    create_final_model_response_event,
    get_structured_model_response,
)
from google.adk.flows.llm_flows.tools._batch_executor import (
    _merge_and_trace_function_response_events as merge_responses,
)
from google.adk.flows.llm_flows.tools._batch_executor import handle_function_call_list_async
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.tools.agent_tool import _TaskAgentTool as TaskTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.utils._sync_runner import is_async_callable, use_sync_callable_runner
from google.adk.utils.content_utils import to_user_content
from google.adk.workflow._llm_agent_wrapper import _extract_finish_task_fc, _find_finish_task_tool
from google.adk.workflow._llm_agent_wrapper import _synthesize_task_fr_event as task_response
from google.genai import types

__all__ = [
    "TaskTool",
    "compact",
    "create_final_model_response_event",
    "find_agent_to_run",
    "get_agent_to_run",
    "get_structured_model_response",
    "handle_function_call_list_async",
    "is_async_callable",
    "is_transferable_across_agent_tree",
    "merge_responses",
    "task_response",
    "to_user_content",
    "transfer_targets",
    "use_sync_callable_runner",
]

Events = AsyncGenerator[Event, None]

_ATTACHED = "graphtroupe"


class Overrides(Protocol):
    """What ADK's agents do differently while they run inside one of our nodes."""

    def model(self, declared: str | BaseLlm) -> BaseLlm: ...

    def flow(self, own: BaseLlmFlow) -> BaseLlmFlow: ...

    def run(self, agent: BaseAgent, context: InvocationContext, own: Callable[..., Events]) -> Events: ...

    async def tools(
        self, toolset: BaseToolset, own: Callable[[], Awaitable[list[BaseTool]]]
    ) -> list[BaseTool]: ...


overrides: ContextVar[Overrides | None] = ContextVar("graphtroupe_adk_overrides", default=None)


def _install() -> None:
    """Wraps four members of ADK's classes. Outside our nodes each does just what it did.

    Copies of the agents would not do, since a project's code may make an agent or a `Runner` as it runs.
    """
    model, flow, run = vars(LlmAgent)["canonical_model"], vars(LlmAgent)["_llm_flow"], BaseAgent.run_async
    tools = BaseToolset.get_tools_with_prefix

    def canonical_model(agent: LlmAgent) -> Any:
        return ours.model(_declared_model(agent)) if (ours := overrides.get()) else model.fget(agent)

    def llm_flow(agent: LlmAgent) -> Any:
        return ours.flow(flow.fget(agent)) if (ours := overrides.get()) else flow.fget(agent)

    def run_async(self: BaseAgent, parent_context: InvocationContext) -> Events:
        return ours.run(self, parent_context, run) if (ours := overrides.get()) else run(self, parent_context)

    async def get_tools_with_prefix(self: BaseToolset, readonly_context: Any = None) -> list[BaseTool]:
        own = partial(tools, self, readonly_context)
        return await (ours.tools(self, own) if (ours := overrides.get()) else own())

    setattr(BaseToolset, "get_tools_with_prefix", get_tools_with_prefix)  # noqa: B010
    setattr(LlmAgent, "canonical_model", property(canonical_model))  # noqa: B010
    setattr(LlmAgent, "_llm_flow", property(llm_flow))  # noqa: B010
    setattr(BaseAgent, "run_async", run_async)  # noqa: B010


_install()


def _declared_model(agent: BaseAgent | None) -> str | BaseLlm:
    while agent is not None:
        if isinstance(agent, LlmAgent) and agent.model:
            return agent.model
        agent = agent.parent_agent
    return LlmAgent._default_model


def stock_class(agent: BaseAgent) -> type[BaseAgent] | None:
    """The class of ADK's that the agent behaves as. None if its own code decides what it does."""
    for kind in (LlmAgent, SequentialAgent, ParallelAgent, LoopAgent):
        if all(
            getattr(type(agent), name) is getattr(kind, name) for name in ("run_async", "_run_async_impl")
        ):
            return kind
    return None


def attach(context: InvocationContext, value: Any) -> None:
    """Copies of the context carry the value too."""
    assert context.__pydantic_private__ is not None
    context.__pydantic_private__[_ATTACHED] = value


def attached(context: InvocationContext) -> Any:
    return (context.__pydantic_private__ or {}).get(_ATTACHED)


def set_event_queue(context: InvocationContext, queue: Any) -> None:
    """Nodes do not yield their events, but call `await queue.put((event, processed))`."""
    context._event_queue = queue


async def before_agent(agent: BaseAgent, context: InvocationContext) -> Event | None:
    return await agent._handle_before_agent_callback(context)


async def after_agent(agent: BaseAgent, context: InvocationContext) -> Event | None:
    return await agent._handle_after_agent_callback(context)


async def on_agent_error(agent: BaseAgent, context: InvocationContext, error: Exception) -> None:
    await agent._handle_agent_error_callback(context, error)


def between_callbacks(agent: BaseAgent, context: InvocationContext) -> Events:
    return agent._run_async_impl(context)


def task_output(agent: LlmAgent, reply: Event, response: Event) -> Any:
    """What the reply gave to `finish_task`, if the response accepts that. Otherwise None."""
    if not ((call := _extract_finish_task_fc(reply)) and is_finish_task_terminal_fr(response)):
        return None
    args = call.args or {}
    return args.get(getattr(_find_finish_task_tool(agent), "_wrapper_key", ""), args)


def end_with_user(llm: BaseLlm, request: LlmRequest) -> None:
    llm._maybe_append_user_content(request)


def options_of(llm: BaseLlm) -> dict[str, Any]:
    """Its fields, and what a `LiteLlm` passes on to its provider."""
    return {**vars(llm), **(getattr(llm, "_additional_args", None) or {})}


def with_our_summarizer(
    config: EventsCompactionConfig, ours: Callable[[BaseLlm], BaseLlm]
) -> EventsCompactionConfig:
    """A copy, since ADK keeps the summarizer that it makes in the config."""
    summarizer = config.summarizer
    if isinstance(summarizer, LlmEventSummarizer):
        summarizer = copy.copy(summarizer)
        summarizer._llm = ours(summarizer._llm)
    return config.model_copy(update={"summarizer": summarizer})


class DeclaredTool(BaseTool):
    """A tool that can be offered, but not run."""

    def __init__(self, declaration: types.FunctionDeclaration, instruction: str | None) -> None:
        super().__init__(name=declaration.name or "", description=declaration.description or "")
        self._declaration, self._instruction = declaration, instruction

    def _get_declaration(self) -> types.FunctionDeclaration:
        return self._declaration

    async def process_llm_request(self, *, tool_context: Any, llm_request: LlmRequest) -> None:
        llm_request.append_tools([self])
        if self._instruction and self._instruction not in str(llm_request.config.system_instruction):
            llm_request.append_instructions([self._instruction])


class OpenFlow(BaseLlmFlow):
    """An agent's own flow, with public names for the parts that a subclass replaces or calls."""

    def __init__(self, own: BaseLlmFlow) -> None:
        vars(self).update(vars(own))

    def bind(self, llm: BaseLlm) -> BaseLlm:
        raise NotImplementedError

    def prepared(self, request: LlmRequest, context: InvocationContext) -> Any:
        """Awaited once ADK has put a request together."""
        raise NotImplementedError

    def name_calls(self, event: Event) -> None:
        raise NotImplementedError

    def answer_calls(self, context: InvocationContext, event: Event, request: LlmRequest) -> Events:
        raise NotImplementedError

    def one_round(self, context: InvocationContext) -> Events:
        return self._run_one_step_async(context)

    def prepare(self, context: InvocationContext, request: LlmRequest) -> Events:
        return self._preprocess_async(context, request)

    async def _get_llm(self, invocation_context: InvocationContext) -> BaseLlm:
        return self.bind(await super()._get_llm(invocation_context))

    async def _preprocess_async(
        self, invocation_context: InvocationContext, llm_request: LlmRequest, *, live: bool = False
    ) -> Events:
        async with aclosing(super()._preprocess_async(invocation_context, llm_request)) as events:
            async for event in events:
                yield event
        await self.prepared(llm_request, invocation_context)

    def _finalize_model_response_event(
        self, llm_request: LlmRequest, llm_response: LlmResponse, model_response_event: Event
    ) -> Event:
        # A callback may give the same response every time, so the ids go into a copy.
        content = llm_response.content and llm_response.content.model_copy(deep=True)
        self.name_calls(Event(content=content))
        response = llm_response.model_copy(update={"content": content})
        return super()._finalize_model_response_event(llm_request, response, model_response_event)

    def _postprocess_handle_function_calls_async(
        self, invocation_context: InvocationContext, function_call_event: Event, llm_request: LlmRequest
    ) -> Events:
        return self.answer_calls(invocation_context, function_call_event, llm_request)
