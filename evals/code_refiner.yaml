# Written and labelled by a model.
- message: Write a function double(n) that returns twice n.
  route: [code-generator, code-reviewer, final-presenter]
  keys: {generated_code: {contains: def double}, code-refiner-loop.outcome: exited}
  reply: [def double, approved]
- message: Write a function count_vowels(text).
  route: [code-generator, code-reviewer, final-presenter]
  keys: {generated_code: {contains: def count_vowels}}
  reply: [def count_vowels, approve]
