"""An imported ADK project in the console."""

from tests.console.test_forms import page_of
from tests.console.test_page import field, press, say, text_of
from tests.support.providers import call

COUNTER = '''
from google.adk.agents import LlmAgent
from google.adk.tools import FunctionTool

def bump(tool_context):
    """Count."""
    tool_context.state["count"] += 1
    return "counted"

tool = FunctionTool(bump, require_confirmation=True)
root_agent = LlmAgent(name="a", instruction="At {count}.", tools=[tool])
'''


def test_the_starting_state_is_sent_once_and_a_call_is_approved(provider):
    provider.script({"a": [call("bump"), "Counted.", "Still here."]})
    page = page_of(COUNTER)
    field(page, "state").set_value('{"count": 7}')
    press(say(page, "Count"), "Approve")
    assert "Still here." in text_of(say(page, "And now?"))
    assert [request.system.splitlines()[1] for request in provider.requests] == ["At 7.", "At 8.", "At 8."]
