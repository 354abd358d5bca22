"""What an ADK project may use that has no counterpart here. It is named when the project is loaded.

A project is refused if it would do something else here, and warned about if only a detail is left out.
Every field of ADK's classes is in one of the tables below, and a test fails when ADK adds one.
"""

import inspect
import re
import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.models import BaseLlm
from google.adk.plugins import BasePlugin
from google.adk.workflow import BaseNode, Workflow
from pydantic import BaseModel

from graphtroupe.adk.internals import stock_class
from graphtroupe.adk.model import is_more_than_a_name
from graphtroupe.adk.places import Place, is_adks, tree_of
from graphtroupe.common.importing import is_a
from graphtroupe.errors import Problem, WiringError, WiringWarning

CLASSES = {
    *("BaseNode", "BaseAgent", "LlmAgent", "SequentialAgent", "ParallelAgent", "LoopAgent"),
    *("Workflow", "Node", "FunctionNode", "JoinNode", "_ToolNode", "_ParallelWorker"),
}
"""ADK's other agents, such as `RemoteA2aAgent`, call a model or a service in a way of their own."""

_LIVE = "Live audio and video are not supported."
_OUR_CLIENT = "Our own client calls the model, with our time-outs, retries and base URLs."
_SIGN_IN = "An interactive sign-in is not supported."

REFUSED = {
    "audio_transcription_config": _LIVE,
    "auth_config": _SIGN_IN,
    "model_armor_config": "Model Armor would not screen the calls.",
}
LEFT_OUT = {
    "context_cache_config": "The provider's own caching of prompts still applies.",
    **dict.fromkeys(("http_options", "client", "client_kwargs", "base_url", "api_version"), _OUR_CLIENT),
    "retry_options": _OUR_CLIENT,
    "use_interactions_api": "We keep the history ourselves, and send it with each call.",
    **dict.fromkeys(
        (
            *("labels", "should_return_http_response", "candidate_count", "response_logprobs", "logprobs"),
            *("routing_config", "model_selection_config", "audio_timestamp", "automatic_function_calling"),
            *(
                "enable_enhanced_civic_answers",
                "service_tier",
                "continuation_token",
                "automatic_continuation",
            ),
            *("generation_output_config", "store", "cache_control"),
        ),
        "It is not sent to the model.",
    ),
}
IN_WORKFLOWS = {"retry_config", "timeout", "state_schema", "parallel_worker", "max_parallel_workers"}
"""They apply to the nodes of a `Workflow`, and are left out elsewhere."""
MAPPED = {
    *("name", "description", "rerun_on_resume", "wait_for_output", "input_schema", "output_schema"),
    *("parent_agent", "sub_agents", "before_agent_callback", "after_agent_callback", "max_iterations"),
    *("model", "instruction", "global_instruction", "static_instruction", "tools", "generate_content_config"),
    *("disallow_transfer_to_parent", "disallow_transfer_to_peers", "include_contents", "output_key"),
    *("before_model_callback", "after_model_callback", "on_model_error_callback", "planner"),
    *("before_tool_callback", "after_tool_callback", "on_tool_error_callback"),
    *("mode", "code_executor"),  # But for the values that are refused below.
    *("edges", "graph", "max_concurrency", "require_confirmation", "parameter_binding", "tool"),
    *("root_agent", "plugins", "events_compaction_config"),
    "resumability_config",  # Every turn can be resumed.
    *("system_instruction", "temperature", "max_output_tokens", "stop_sequences", "thinking_config"),
    *("response_schema", "response_json_schema", "response_mime_type"),
    # Only Gemini takes these. With another model, the run says so.
    *("top_p", "top_k", "seed", "presence_penalty", "frequency_penalty", "safety_settings", "tool_config"),
    *("response_modalities", "media_resolution", "image_config", "speech_config", "cached_content"),
}

_LIVE_MODEL = re.compile(r"-live\b|native-audio")


class _Gap(NamedTuple):
    message: str
    fix: str = ""
    """A refusal has one, and a warning has none."""


def check_supported(project: BaseNode | App) -> None:
    """Raises a `WiringError` with all that is refused. What is only left out gives a `WiringWarning`."""
    root = tree_of(project)
    gaps = [(root.path, gap) for gap in _of_app(project)] if isinstance(project, App) else []
    gaps += [(place.path, gap) for place in root.walk() for gap in _of_node(place)]
    if refused := [Problem(path, *gap) for path, gap in dict.fromkeys(gaps) if gap.fix]:
        raise WiringError(refused)
    left_out: dict[str, list[str]] = {}
    for path, gap in dict.fromkeys(gaps):
        left_out.setdefault(gap.message, []).append(path[-1])
    for message, names in left_out.items():
        warnings.warn_explicit(f"{', '.join(names)}: {message}", WiringWarning, "from_adk", 0)


def _of_app(app: App) -> Iterator[_Gap]:
    yield from _of_fields(app, "Its app")
    for plugin in app.plugins:
        if type(plugin).close is not BasePlugin.close:
            yield _Gap(f"Its plugin {plugin.name} is never closed, so what it holds back may be lost.")


def _of_node(place: Place) -> Iterator[_Gap]:
    node = place.node
    own: Any = next(kind for kind in type(node).__mro__ if is_adks(kind))
    if own.__name__ not in CLASSES:
        message = f"{own.__name__} is not supported: its calls would bypass the budget, resume and replay."
        yield _Gap(message, "Use an LlmAgent, or make the call from a tool.")
        return
    yield from _of_fields(node, "It")
    if not any(isinstance(it.node, Workflow) for it in place.upwards()):
        for name in (it for it in own.model_fields if it in IN_WORKFLOWS and getattr(node, it)):
            yield _Gap(f"It sets {name}, which is left out. That applies only inside a Workflow.")
    if isinstance(node, LlmAgent):
        if node.mode == "task" and not _may_have_task(place):
            message = 'mode="task" is supported on a node of a Workflow, or with only chat agents above it.'
            yield _Gap(message, 'Use "chat" or "single_turn".')
        yield from _of_agent(node)
    for tool in node.tools if isinstance(node, LlmAgent) else filter(None, [getattr(node, "tool", None)]):
        yield from _of_tool(tool)


def _may_have_task(place: Place) -> bool:
    if place.parent is None or isinstance(place.parent.node, Workflow):
        return place.parent is not None
    agents: list[Any] = [it.node for it in place.upwards()]
    return all(stock_class(it) is LlmAgent for it in agents if isinstance(it, LlmAgent)) and all(
        isinstance(above, LlmAgent) and above.mode in (None, "chat") and below.parent_agent is above
        for below, above in pairwise(agents)
    )


def _of_fields(holder: BaseModel, who: str) -> Iterator[_Gap]:
    """A subclass's own fields are for its own code."""
    own: Any = next(kind for kind in type(holder).__mro__ if kind.__module__.startswith("google."))
    for name, field in own.model_fields.items():
        value = getattr(holder, name)
        if name in MAPPED or name in IN_WORKFLOWS or value is None or value == field.default:
            continue
        if name in LEFT_OUT:
            yield _Gap(f"{who} sets {name}, which is left out. {LEFT_OUT[name]}")
        elif name in REFUSED or not isinstance(holder, BaseLlm):
            yield _Gap(f"{who} sets {name}. {REFUSED.get(name, 'That is not supported.')}", "Remove it.")


def _of_agent(agent: LlmAgent) -> Iterator[_Gap]:
    if agent.code_executor and not isinstance(agent.code_executor, BuiltInCodeExecutor):
        message = f"Its code_executor, {type(agent.code_executor).__name__}, is not supported."
        yield _Gap(message, "Use BuiltInCodeExecutor, or run the code in a tool.")
    if config := agent.generate_content_config:
        yield from _of_fields(config, "Its generate_content_config")
        if "AUDIO" in (it.upper() for it in config.response_modalities or ()):
            yield _Gap("Its response_modalities ask for audio, which is not supported.", "Ask for text.")
    model = agent.model
    if _LIVE_MODEL.search(name := model if isinstance(model, str) else model.model):
        yield _Gap(f'Its model "{name}" is a live one. {_LIVE}', "Name a model for text.")
    if isinstance(model, str):
        return
    # A model that is called itself keeps its options.
    yield from (gap for gap in _of_fields(model, "Its model") if gap.fix or not is_more_than_a_name(model))


def _of_tool(tool: Any) -> Iterator[_Gap]:
    name = getattr(tool, "name", None) or getattr(tool, "__name__", None) or type(tool).__name__
    function = getattr(tool, "func", tool)
    if inspect.isfunction(function) and "input_stream" in inspect.signature(function).parameters:
        yield _Gap(f"Its tool {name} takes an input_stream. {_LIVE}", "Remove the tool.")
    if _needs_sign_in(tool):
        yield _Gap(f"Its tool {name} uses OAuth. {_SIGN_IN}", "Give it a token, a key or a service account.")
    if is_a(tool, "google.adk.tools.load_memory_tool", "LoadMemoryTool") or is_a(
        tool, "google.adk.tools.preload_memory_tool", "PreloadMemoryTool"
    ):
        yield _Gap(f"Its tool {name} uses ADK's in-memory service, which forgets when the process ends.")


def _needs_sign_in(tool: Any) -> bool:
    config = getattr(getattr(tool, "_credentials_manager", None), "_auth_config", None)
    config = config or getattr(tool, "_auth_config", None)
    scheme = getattr(config or tool, "auth_scheme", None)
    credential = getattr(config, "raw_auth_credential", None) or getattr(tool, "auth_credential", None)
    if (oauth := getattr(credential, "oauth2", None)) is None or oauth.access_token:
        return False
    is_for_machines = getattr(getattr(scheme, "flows", None), "clientCredentials", None)
    return not (
        is_for_machines or "client_credentials" in (getattr(scheme, "grant_types_supported", None) or ())
    )
