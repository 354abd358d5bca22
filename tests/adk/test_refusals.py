import warnings

import pytest
from fastapi.openapi.models import OAuth2, OAuthFlowAuthorizationCode, OAuthFlows
from google.adk.agents import LlmAgent, ManagedAgent, SequentialAgent
from google.adk.agents.context_cache_config import ContextCacheConfig
from google.adk.apps import App
from google.adk.auth import AuthConfig, AuthCredential, OAuth2Auth
from google.adk.code_executors import BuiltInCodeExecutor, UnsafeLocalCodeExecutor
from google.adk.models import Gemini
from google.adk.plugins import BasePlugin
from google.adk.tools import AgentTool, load_memory
from google.adk.tools.authenticated_function_tool import AuthenticatedFunctionTool
from google.adk.workflow import BaseNode, JoinNode, Node, Workflow
from google.genai.types import GenerateContentConfig

from graphtroupe.adk import from_adk, refusals
from graphtroupe.errors import WiringError, WiringWarning


def subclasses(kind):
    return [kind, *(each for sub in kind.__subclasses__() for each in subclasses(sub))]


def calendar(**secret):
    def events() -> str:
        return "None."

    flow = OAuthFlowAuthorizationCode(authorizationUrl="http://127.0.0.1/a", tokenUrl="http://127.0.0.1/t")
    credential = AuthCredential(auth_type="oauth2", oauth2=OAuth2Auth(client_id="me", **secret))
    config = AuthConfig(
        auth_scheme=OAuth2(flows=OAuthFlows(authorizationCode=flow)), raw_auth_credential=credential
    )
    return AuthenticatedFunctionTool(func=events, auth_config=config)


def warned(project):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        from_adk(project)
    return [str(each.message) for each in caught if each.category is WiringWarning]


def test_every_field_of_adks_is_mapped_refused_or_warned_about():
    nodes = [it for it in {Node, JoinNode, *subclasses(BaseNode)} if it.__module__.startswith("google.")]
    supported = [it for it in nodes if it.__name__ in refusals.CLASSES]
    assert {it.__name__ for it in supported} == refusals.CLASSES
    fields = {name for kind in (*supported, App, GenerateContentConfig, Gemini) for name in kind.model_fields}
    assert fields == {*refusals.MAPPED, *refusals.IN_WORKFLOWS, *refusals.REFUSED, *refusals.LEFT_OUT}


def test_all_that_is_not_supported_is_named_at_once():
    def watch(input_stream) -> str:
        return "Seen."

    coder = LlmAgent(name="coder", code_executor=UnsafeLocalCodeExecutor())
    team = SequentialAgent(
        name="team",
        sub_agents=[
            LlmAgent(name="voice", model="gemini-live-2.5-flash-native-audio", tools=[watch]),
            LlmAgent(
                name="reader", generate_content_config=GenerateContentConfig(response_modalities=["AUDIO"])
            ),
            LlmAgent(name="boss", tools=[AgentTool(coder), calendar(client_secret="secret")]),
            LlmAgent(name="desk", sub_agents=[LlmAgent(name="clerk", mode="task")]),
            ManagedAgent(name="far", agent_id="far"),
        ],
    )
    with pytest.raises(WiringError) as refused:
        from_adk(team)
    expected = [
        ("voice", "native-audio"),
        ("voice", "input_stream"),
        ("reader", "response_modalities"),
        ("boss", "OAuth"),
        ("boss > coder", "UnsafeLocalCodeExecutor"),
        ("desk > clerk", 'mode="task"'),
        ("far", "ManagedAgent"),
    ]
    for problem, (path, name) in zip(refused.value.problems, expected, strict=True):
        assert " > ".join(problem.path) == f"team > {path}"
        assert name in problem.message


def tasked(**options):
    return LlmAgent(name="clerk", mode="task", **options)


@pytest.mark.parametrize(
    "root",
    [
        tasked(),
        LlmAgent(name="desk", tools=[AgentTool(tasked())]),
        LlmAgent(name="boss", tools=[AgentTool(LlmAgent(name="desk", sub_agents=[tasked()]))]),
        LlmAgent(name="boss", sub_agents=[LlmAgent(name="desk", mode="task", sub_agents=[tasked()])]),
        Workflow(name="flow", edges=[("START", LlmAgent(name="desk", sub_agents=[tasked()]))]),
    ],
)
def test_a_task_is_refused_where_its_agent_has_no_node(root):
    with pytest.raises(WiringError, match='clerk: mode="task"'):
        from_adk(root)


def test_a_workflows_nodes_are_looked_at():
    flow = Workflow(
        name="flow", edges=[("START", LlmAgent(name="coder", code_executor=UnsafeLocalCodeExecutor()))]
    )
    with pytest.raises(WiringError, match="flow > coder: Its code_executor"):
        from_adk(flow)


def test_a_detail_that_is_left_out_is_a_warning():
    agent = LlmAgent(
        name="desk",
        model=Gemini(retry_options={"attempts": 2}, use_interactions_api=True),
        timeout=5,
        tools=[load_memory],
        generate_content_config=GenerateContentConfig(labels={"team": "a"}),
    )
    given = warned(App(name="shop", root_agent=agent, context_cache_config=ContextCacheConfig()))
    names = (
        "context_cache_config",
        "timeout",
        "labels",
        "use_interactions_api",
        "retry_options",
        "load_memory",
    )
    assert all(name in warning for name, warning in zip(names, given, strict=True))


def test_a_plugin_that_expects_to_be_closed_is_a_warning():
    class Buffer(BasePlugin):
        async def close(self):
            pass

    app = App(name="shop", root_agent=LlmAgent(name="a"), plugins=[BasePlugin("plain"), Buffer("log")])
    with pytest.warns(WiringWarning, match="plugin log is never closed") as caught:
        from_adk(app)
    assert not any("plain" in str(each.message) for each in caught)


def test_what_is_mapped_is_not_warned_about():
    agent = LlmAgent(
        name="desk",
        model=Gemini(model="gemini-2.5-flash", base_url="http://127.0.0.1:1"),
        tools=[calendar(access_token="token")],
        code_executor=BuiltInCodeExecutor(),
        generate_content_config=GenerateContentConfig(temperature=0, top_p=0.5),
    )
    assert warned(agent) == []
