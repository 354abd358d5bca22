"""Lists a toolset's tools, so that a failure is reported and a replay needs no server."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from google.adk.agents import Context
from google.adk.models.llm_request import LlmRequest
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types

from graphtroupe.adk import internals
from graphtroupe.adk.activation import current
from graphtroupe.adk.bridge import in_worker
from graphtroupe.declare.options import Tool
from graphtroupe.declare.tools import ToolDefinition
from graphtroupe.nodes.hooks import describe
from graphtroupe.runtime.effects import REAL, current_effects
from graphtroupe.runtime.frame import Frame, notify
from graphtroupe.runtime.threads import submit_awaitable


async def list_tools(
    frame: Frame, toolset: BaseToolset, own: Callable[[], Awaitable[list[BaseTool]]]
) -> list[BaseTool]:
    try:
        # Other toolsets are the project's code, and their tools may add to a request as well.
        is_remote = any(kind.__name__ == "McpToolset" for kind in type(toolset).__mro__)
        if is_remote and current_effects() is not REAL:
            return await in_worker(_recorded, frame, toolset, own, asyncio.get_running_loop())
        return await own()
    except Exception as error:  # ADK only logs it, and goes on.
        what = f'"{frame.agent}" goes on without the tools of its {type(toolset).__name__}'
        await in_worker(notify, f"{what}: {describe(frame, error)}")
        raise


def _recorded(
    frame: Frame,
    toolset: BaseToolset,
    own: Callable[[], Awaitable[list[BaseTool]]],
    loop: asyncio.AbstractEventLoop,
) -> list[BaseTool]:
    real: list[BaseTool] = []

    async def fetch() -> list[ToolDefinition]:
        real.extend(await own())
        return [ToolDefinition(await _offered(tool), dict) for tool in real]

    listed = current_effects().toolset(frame, Tool(toolset), lambda: submit_awaitable(fetch(), loop).result())
    return real or [
        internals.DeclaredTool(types.FunctionDeclaration(**each.spec["function"]), each.spec["instruction"])
        for each in listed
    ]


async def _offered(tool: BaseTool) -> dict[str, Any]:
    """What the tool adds to a request."""
    request = LlmRequest()
    await tool.process_llm_request(tool_context=Context(current.get().step.context()), llm_request=request)
    added = request.config.model_dump(mode="json", exclude_none=True)
    function = added["tools"][0]["function_declarations"][0]
    return {"name": tool.name, "function": function, "instruction": added.get("system_instruction")}
