# Written and labelled by a model. The expected facts are those of the stand-in services in tests/support.
- message: Will it rain in London today?
  tools: [get_weather: {city: {contains: London}}, ...]
  reply: {matches: '85|(?i:\byes\b|likely)'}
- message: How warm is it in Sydney?
  tools: [get_weather: {city: {contains: Sydney}}, ...]
  reply: "27"
- {message: "Hello!", tools: []}
