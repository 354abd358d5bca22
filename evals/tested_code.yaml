# Written and labelled by a model.
- message: "Write a function is_even(n).\nassert is_even(4)\nassert not is_even(7)"
  keys: {test_run.passed: true}
  reply: [def is_even, passed your tests]
- message: "Write a function last_word(text).\n>>> last_word('green tea')\n'tea'"
  keys: {test_run.passed: true}
  reply: [def last_word, passed your tests]
- message: Write a function cube(n).
  keys: {tests: {contains: assert}, test_run.passed: true}
  reply: [def cube, a model wrote]
