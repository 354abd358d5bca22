# Written and labelled by a model.
- message: Write a function is_even(n).
  route: [programmer, critic, present]
  keys: {code: {contains: def is_even}, review.needs_improvement: false}
  reply: [def is_even, critic accepted]
- message: Write a function has_duplicates(items).
  route: [programmer, critic, present]
  keys: [review.needs_improvement, trajectory]
  reply: def has_duplicates
