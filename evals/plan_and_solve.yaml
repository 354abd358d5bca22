# Written and labelled by a model.
- message: A box holds 12 eggs. I buy 3 boxes and use 10 eggs. How many are left?
  route: [planner, solver, synthesizer]
  keys: {plan_fallback: false}
  reply: "26"
- message: Name the capital of France, then the river that runs through it.
  route: [planner, solver, synthesizer]
  keys: {plan_fallback: false}
  reply: [Paris, Seine]
