"""Fan-out and join. Three agents search at once, each into its own key, and a fourth reads them all."""

from graphtroupe import Agent, Parallel, Sequential, build
from tools.search import web_search


def searcher(name: str, wanted: str, output_key: str) -> Agent:
    return Agent(
        name,
        f"The user names a company. Use web_search to find {wanted}. "
        "Be brief, and give the URLs of your sources. If the search fails, say so; never guess.",
        tools=[web_search],
        output_key=output_key,
    )


research = Parallel(
    "market-researcher",
    [
        searcher("company-profiler", "its mission, headquarters and chief executive", "profile"),
        searcher("news-finder", "three or four recent headlines, and list them as bullets", "news"),
        searcher("financial-analyst", "its share price trend or its latest earnings", "financials"),
    ],
)

compiler = Agent(
    "report-compiler",
    "Join these findings into one short report with three sections, and list the sources. "
    "Add no facts of your own, and say what could not be found. Answer in the user's language.\n\n"
    "Profile:\n{profile}\n\nNews:\n{news}\n\nFinancials:\n{financials}",
    output_key="report",
)

root = Sequential("company-detective", [research, compiler])

graph = build(root, instruction="Today is {today}.")
