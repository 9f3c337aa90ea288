workflow: ticket
mocks:
  belay-model:
    - output: {calls: [{name: order, arguments: {order: A-1}}]}
    - output: {calls: [{name: refund, arguments: {order: A-1, amount: 120}}]}
    - output: {text: Your money is on its way.}
  order: [output: {paid: 120}]
  refund: [output: {}]
cases:
  - name: a deputy approves a large refund when no manager has
    trigger: {name: opened, value: {number: 1, customer: C-17, text: A-1 is broken, urgent: true}}
    then: [advance: 4h, {resolve: approve, group: deputies}]
    expect:
      status: succeeded
      key: C-17
      priority: 1
      published: [{topic: support.replies, value: {ticket: 1, text: Your money is on its way.}}]
  - name: a small refund needs nobody
    trigger: {name: opened, value: {number: 2, customer: C-17, text: A-1 was late, urgent: false}}
    mocks:
      belay-model:
        - output: {calls: [{name: refund, arguments: {order: A-1, amount: 10}}]}
        - output: {text: We have refunded the postage.}
    expect: {status: succeeded, priority: 5}
