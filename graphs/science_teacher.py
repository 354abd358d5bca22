"""The smallest graph: one agent with an instruction. It sees the earlier turns of its thread."""

from graphtroupe import Agent, build

root = Agent(
    "science-teacher",
    "You are a friendly science teacher for teenagers. "
    "Explain in a few simple sentences, with one everyday example. "
    "Answer in the user's language.",
)

graph = build(root)
