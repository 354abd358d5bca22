# Written and labelled by a model. The expected facts are those of the stand-in services in tests/support.
- {message: "How much is one Microsoft share?", tools: [lookup_stock_ticker], reply: "486.12"}
- {message: "NVDA", tools: [lookup_stock_ticker], reply: "188.61"}
- {message: "What is Tesla trading at right now?", tools: [lookup_stock_ticker], reply: "421.06"}
- {message: "Hi! Could you check Amazon for me?", tools: [lookup_stock_ticker], reply: "232.38"}
- {message: "quote for GOOGL pls", tools: [lookup_stock_ticker], reply: "312.45"}
- {message: "Is Ford stock above ten dollars?", tools: [lookup_stock_ticker], reply: "13.28"}
- {message: "I own some Meta. What are the shares worth today?", tools: [lookup_stock_ticker], reply: "667.55"}
- {message: "Tell me the price of Tesco in London.", tools: [lookup_stock_ticker], reply: "438.2"}
- {message: "¿Cuánto cuesta una acción de Toyota?", tools: [lookup_stock_ticker], reply: {matches: '3[,. ]?364'}}
- message: Compare the share prices of Apple and Nvidia.
  tools: [lookup_stock_ticker, lookup_stock_ticker]
  reply: ["251.37", "188.61"]
- message: What does a share of Blorptex cost?
  tools: [lookup_stock_ticker, ...]
  reply: {matches: '^[^$]*$', excludes: USD}
- {message: "Hello!", tools: []}
- {message: "Good afternoon, how are you?", tools: []}
- {message: "你好", tools: []}
- {message: "Thanks, that is all I needed.", tools: []}
- {message: "Bye for now", tools: []}
- {message: "Who are you?", tools: []}
- {message: "What is a dividend?", tools: []}
- {message: "Why do share prices go up and down?", tools: []}
- {message: "What is the capital of Peru?", tools: []}
