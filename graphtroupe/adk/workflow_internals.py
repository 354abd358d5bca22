"""Our every use of ADK's private APIs in running a `Workflow`. pyproject.toml bounds its version."""

from collections.abc import Awaitable, Callable
from typing import Any

from google.adk.agents.context import Context
from google.adk.tools.base_tool import BaseTool
from google.adk.workflow import BaseNode, Workflow
from google.adk.workflow._dynamic_node_scheduler import DynamicNodeScheduler, DynamicNodeState
from google.adk.workflow._errors import NodeInterruptedError
from google.adk.workflow._tool_node import _ToolNode
from google.adk.workflow._workflow import get_common_branch_prefix as common_branch
from google.adk.workflow.utils._replay_sequence_barrier import ReplaySequenceBarrier
from google.adk.workflow.utils._workflow_hitl_utils import confirmation_interrupt_id

__all__ = ["NodeInterruptedError", "common_branch", "confirmation_interrupt_id"]

RunNode = Callable[[BaseNode], Awaitable[Context]]
Around = Callable[[BaseNode, str, Any, RunNode], Awaitable[Context]]
"""Given a node, its path, its input, and the function that runs it or a stand-in."""


class _Scheduler(DynamicNodeScheduler):
    def __init__(self, around: Around) -> None:
        super().__init__(state=DynamicNodeState())
        self._around = around

    async def _run_node_internal(  # type: ignore[override]
        self,
        ctx: Context,
        node: BaseNode,
        name: str,
        path: str,
        run_id: str,
        given: Any,
        *rest: Any,
        **options: Any,
    ) -> Context:
        own = super()._run_node_internal
        return await self._around(
            node, path, given, lambda chosen: own(ctx, chosen, name, path, run_id, given, *rest, **options)
        )


async def run_node(
    workflow: Context, node: BaseNode, given: Any, around: Around, *, run_id: str, **options: Any
) -> Context:
    """Runs one node as its workflow would, or goes on with it if the session shows that it has paused.

    `around` is called for it, and for each node that it runs itself.
    """
    scheduler = workflow._workflow_scheduler = _Scheduler(around)
    # ADK would wait for the nodes before this one to be replayed. LangGraph's checkpoint has done that.
    scheduler._replay_manager._parent_sequence_barriers[workflow.node_path] = ReplaySequenceBarrier([])
    ran: Context = await workflow._run_node_internal(
        node, given, return_ctx=True, run_id=run_id, skip_run_id_validation=True, **options
    )
    for task in scheduler._state.get_dynamic_tasks():  # Those that it started and did not await.
        if error := (await task).error:
            raise error
    return ran


def is_stock_workflow(node: BaseNode) -> bool:
    return type(node)._run_impl is Workflow._run_impl


def is_join(node: BaseNode) -> bool:
    return node._requires_all_predecessors


def tool_of(node: BaseNode) -> BaseTool | None:
    return node.tool if isinstance(node, _ToolNode) else None


def checked_input(node: BaseNode, value: Any) -> Any:
    return node._validate_input_data(value)


def checked_output(node: BaseNode, value: Any) -> Any:
    return node._validate_output_data(value)


def stop_waiting(context: Context, calls: set[str]) -> None:
    context._interrupt_ids -= calls
