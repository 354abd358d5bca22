# Written and labelled by a model.
- {message: "Why does ice float?", reply: dens}
- {message: "What do plants need light for?", reply: photosynthesis}
- name: remembers the conversation
  turns:
    - My name is Mira. In one sentence, what is an atom?
    - {message: "What is my name?", reply: Mira}
