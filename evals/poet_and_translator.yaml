# Written and labelled by a model.
- message: A poem about the moon.
  route: [poet-agent, translator-agent]
  keys: {poem: {contains: moon}, translated-poem: {contains: lune}}
- message: Write about snow in the mountains.
  route: [poet-agent, translator-agent]
  keys: {poem: {contains: snow}, translated-poem: {contains: neige}}
