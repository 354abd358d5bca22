"""A search tool. `{today}` is the date of the run, so that "this week" means this week."""

from graphtroupe import Agent, build
from tools.search import web_search

root = Agent(
    "news-search-agent",
    "Today is {today}. Find recent events with web_search. "
    "Report briefly what the results say, and cite each source by its URL. "
    "If the search fails, say so; never invent news. "
    "Answer in the user's language.",
    tools=[web_search],
)

graph = build(root)
