"""The types that a program is handed can be named without a private import."""

import pytest

import graphtroupe
from graphtroupe import Agent, Hooks, Session, build, custom
from graphtroupe.errors import UsageError
from graphtroupe.testing import ScriptedModel


@pytest.mark.parametrize("module", [graphtroupe, custom])
def test_every_listed_name_is_there(module):
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_what_a_session_hands_over_has_an_exported_type():
    requests = []
    agent = Agent("a", "Help.", hooks=Hooks(before_model=lambda _, request: requests.append(request)))
    session = Session(build(agent), model=ScriptedModel({"a": ["Hi."]}))
    result = session.send("Hello")
    assert isinstance(agent, graphtroupe.Block)
    assert isinstance(requests[0], graphtroupe.ModelRequest)
    assert isinstance(result, graphtroupe.Result)
    assert result.usage.keys() == graphtroupe.Usage.__annotations__.keys()
    assert isinstance(session.steps()[0], graphtroupe.ForkPoint)


def test_a_tool_s_spec_is_what_a_model_is_given():
    def pay(amount: int) -> None:
        """Pay a bill."""

    spec = custom.tool_spec(pay)
    assert (spec["name"], spec["description"]) == ("pay", "Pay a bill.")
    assert spec["parameters"]["properties"] == {"amount": {"type": "integer"}}
    with pytest.raises(UsageError, match="cannot be used as a tool"):
        custom.tool_spec(3)
