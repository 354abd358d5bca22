"""A sequence. The poet's answer is saved under `poem`, and the translator's instruction reads it."""

from graphtroupe import Agent, Sequential, build

poet = Agent(
    "poet-agent",
    "Write a rhyming poem of four lines, in English, on the user's subject. Give only the poem.",
    output_key="poem",
)

translator = Agent(
    "translator-agent",
    "Translate this poem into French, so that it still rhymes. Give only the French poem.\n\n{poem}",
    output_key="translated-poem",
)

root = Sequential("poet-and-translator", [poet, translator])

graph = build(root)
