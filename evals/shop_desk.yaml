# Written and labelled by a model.
- {message: "What coffee do you have?", route: seller, tools: [search_products], reply: "11.90"}
- {message: "How much is a kettle?", route: seller, tools: [search_products], reply: "39"}
- {message: "Put three mugs in my cart.", route: seller, keys: {cart.0.sku: K2, cart.0.quantity: 3}}
- {message: "I want nine espresso machines.", route: seller, keys: {cart.0: null}}
- {message: "Has order 1003 left yet?", route: order-tracker, tools: [{look_up_order: {order: 1003}}], reply: shipped}
- {message: "Where is order 77?", route: order-tracker, tools: [{look_up_order: {order: 77}}]}
- {message: "Please refund order 1001.", route: returns-clerk, keys: {orders.0.status: refunded}, reply: "13"}
- {message: "Order 1002 is broken. I want my money back.", status: paused, keys: {orders.1.status: delivered}}
- {message: "Take back order 1002, please.", approve: false, keys: {orders.1.status: delivered}}
- {message: "Refund order 5555.", route: returns-clerk, tools: []}
- {message: "Refund 1002 for me.", approve: true, keys: {orders.1.status: refunded}, reply: "249"}
- name: a purchase and its return
  turns:
    - {message: "Which teas are there?", tools: [search_products]}
    - {message: "One mint and one black, please.", keys: {cart.0.sku: T3, cart.1.sku: T2}}
    - {message: "Remove the second one.", keys: {cart.0.sku: T3, cart.1: null}}
    - {message: "Check out.", tools: [checkout], keys: {cart.0: null, orders.3.number: 1004}, reply: "4.95"}
    - {message: "I would like to send something back.", question: number}
    - {message: "1004", keys: {orders.3.status: refunded}, reply: "4.95"}
