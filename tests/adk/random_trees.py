"""Seeded trees of ADK's agents, with a model that decides by what it is shown."""

import itertools
import random

from google.adk.agents import LoopAgent, ParallelAgent, SequentialAgent
from google.adk.tools import AgentTool, ToolContext, exit_loop

from graphtroupe.testing import call
from tests.adk.agent_cases import agent, transfer
from tests.adk.differential import Case


def count(tool_context: ToolContext) -> int:
    """Count this agent's calls."""
    key = f"{tool_context.agent_name}_count"
    tool_context.state[key] = tool_context.state.get(key, 0) + 1
    return tool_context.state[key]


def random_tree(seed):
    """Parallel branches neither read nor end each other, since ADK leaves the outcome of that to chance."""
    moves, kinds = {}, set()

    def project():
        chance, numbers = random.Random(seed), itertools.count()

        def grow(depth, readable, *, in_loop=False, in_parallel=False):
            name = f"n{next(numbers)}"
            where = {"in_loop": in_loop, "in_parallel": in_parallel}
            kind = (
                chance.choice(["agent", "sequence", "loop", "parallel", "boss", "caller"])
                if depth
                else "agent"
            )
            kinds.add(kind)
            size = range(chance.randint(2, 3))
            if kind == "sequence":
                return SequentialAgent(
                    name=name, sub_agents=[grow(depth - 1, readable, **where) for _ in size]
                )
            if kind == "loop":
                members = [
                    grow(depth - 1, readable, **where | {"in_loop": not in_parallel}) for _ in range(2)
                ]
                return LoopAgent(name=name, sub_agents=members, max_iterations=chance.randint(1, 2))
            if kind == "parallel":
                branches = [grow(depth - 1, list(readable), in_parallel=True) for _ in size]
                return ParallelAgent(name=name, sub_agents=branches)
            options = {"tools": [count], "include_contents": chance.choice(["default"] * 3 + ["none"])}
            if "parallel" in kinds:
                options["include_contents"] = "default"  # The latest message would be that of any branch.
            moves[name] = [None, None, call("count")]
            if kind == "boss":
                options["sub_agents"] = [grow(depth - 1, readable, **where) for _ in size]
                moves[name] += [transfer(member.name) for member in options["sub_agents"]] * 2
            if kind == "caller":
                helper = grow(depth - 1, readable, in_parallel=True)
                if not isinstance(helper, ParallelAgent):
                    options["tools"].append(AgentTool(helper))
                    moves[name] += [call(helper.name, request="Help me.")] * 3
            if in_loop and chance.random() < 0.4:
                options["tools"].append(exit_loop)
                moves[name].append(call("exit_loop"))
            read = " ".join(f"{{{key}?}}" for key in chance.sample(readable, min(2, len(readable))))
            readable.append(name)
            options["disallow_transfer_to_parent"] = chance.random() < 0.3
            return agent(name, f"Use {read}.", output_key=name, **options)

        return grow(3, [])

    def reply(request):
        size = sum(len(str(message.text).split()) > 0 for message in request.messages if message.type == "ai")
        move = random.Random(f"{seed} {request.agent} {size}").choice(moves[request.agent])
        return move if move and request.messages[-1].type != "tool" else f"{request.agent} says {size}"

    project()
    return Case(project, dict.fromkeys(moves, reply), ordered="parallel" not in kinds)
