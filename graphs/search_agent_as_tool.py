"""An agent as a tool. It sees only the request, and its caller sees only the summary."""

from graphtroupe import Agent, build
from tools.search import web_search

searcher = Agent(
    "news-search-agent-tool",
    "Today is {today}. Look the request up with web_search. "
    "Give a short summary of the results, with their URLs. If the search fails, say so.",
    description="Searches the web for recent facts and news, and gives a short summary.",
    tools=[web_search],
)

root = Agent(
    "main-researcher",
    "Today is {today}. Answer everyday questions yourself. "
    "For recent facts, call news-search-agent-tool, then answer from its summary and keep its sources. "
    "Answer in the user's language.",
    tools=[searcher],
)

graph = build(root)
