"""A graph that needs `deps`, reports progress and names a source. The front ends load it by its path."""

from graphtroupe import Agent, Context, build

PAGE = {"title": "Tea", "url": "https://tea.example/"}


def search(context: Context) -> dict:
    """Search the shelves."""
    context.progress("Searching <b>shelf</b> 1")
    return {"pages": context.deps["pages"], "thread": context.thread}


graph = build(Agent("finder", "Find.", tools=[search]), deps={"pages": [PAGE, PAGE]})
