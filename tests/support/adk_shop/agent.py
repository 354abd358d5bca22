"""An ADK project as ADK's docs teach, for the tests of each front end."""

from google.adk.agents import Agent
from google.adk.tools import FunctionTool, ToolContext


def refund(amount: int, tool_context: ToolContext) -> dict:
    """Pay money back."""
    for key in ("user:refunded", "app:refunded"):
        tool_context.state[key] = tool_context.state.get(key, 0) + amount
    return {"status": "paid"}


def count_visit(callback_context):
    callback_context.state["visits"] = callback_context.state.get("visits", 0) + 1


clerk = Agent(
    name="clerk",
    description="Gives refunds.",
    instruction="Refund what is asked. The tone is {tone?}.",
    tools=[FunctionTool(refund, require_confirmation=True)],
    output_key="outcome",
)
root_agent = Agent(
    name="front",
    model="gemini-2.5-flash",
    instruction="Hand refunds to the clerk.",
    sub_agents=[clerk],
    before_agent_callback=count_visit,
)
