name: ticket
version: 1
triggers:
  - name: opened
    topic: support.tickets
    input:
      id: "${value.number}"
      customer: "${value.customer}"
      text: "${value.text}"
      urgent: "${value.urgent}"
key: "${input.customer}"
priority: "${input.urgent ? 1 : 5}"
labels: {customer: "${input.customer}"}
initial_state: answer
states:
  - name: answer
    on_enter:
      agent:
        goal: "${input.text}"
        instructions: >-
          You answer a shop's customers. Look an order up before you refund it,
          and never refund more than was paid.
        thread: "support-${input.customer}"
        tools: [order, refund]
    transitions: [{target: reply}]
  - name: reply
    on_enter:
      publish: support.replies
      key: "${input.customer}"
      value: {ticket: "${input.id}", text: "${steps.answer.answer}"}
    end: succeeded
