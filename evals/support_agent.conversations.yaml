# Written and labelled by a model.
- name: from an order to a fault
  turns:
    - {message: "Is my camera on its way?", route: order-agent}
    - {message: "Also, my old camera will not turn on any more.", route: after-sale-agent}
- name: the specialist keeps the conversation
  turns:
    - {message: "My monitor flickers.", route: after-sale-agent, reply: {matches: '(?i)\boff\b|restart|unplug'}}
    - {message: "I tried that and it did not help.", route: after-sale-agent}
