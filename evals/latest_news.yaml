# Written and labelled by a model. The expected facts are those of the stand-in services in tests/support.
- {message: "Any news about the Moon?", tools: [web_search, ...], reply: [ice, news.example.com]}
- {message: "What has the central bank done about interest rates?", tools: [web_search, ...], reply: "3.25"}
- {message: "Hello!", tools: []}
