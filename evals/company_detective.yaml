# Written and labelled by a model. The expected facts are those of the stand-in services in tests/support.
- message: Zephyr Robotics
  route: [company-profiler, news-finder, financial-analyst, report-compiler]
  tools: [web_search, web_search, web_search, ...]
  keys: {profile: {contains: Tartu}, news: {contains: Lisbon}, financials: {contains: "%"}}
  reply: [Tartu, Lisbon]
- message: Research Microsoft for me.
  route: [company-profiler, news-finder, financial-analyst, report-compiler]
  tools: [web_search, web_search, web_search, ...]
  keys: {profile: {contains: Redmond}, news: {contains: Lisbon}, financials: {contains: "%"}}
  reply: [Redmond, Lisbon]
