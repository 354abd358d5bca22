# Written and labelled by a model. The expected facts are those of the stand-in services in tests/support.
- message: Who won this week's football cup final?
  route: [main-researcher, news-search-agent-tool]
  tools: [news-search-agent-tool, web_search, ...]
  reply: Harbour City
- {message: "How many sides does a hexagon have?", tools: [], reply: {matches: '(?i)\b(6|six)\b'}}
