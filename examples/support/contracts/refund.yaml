name: refund
version: 1
description: Pay some or all of an order back.
input_schema:
  type: object
  properties: {order: {type: string}, amount: {type: number, exclusiveMinimum: 0}}
  required: [order, amount]
output_schema: {type: object}
effect: irreversible
approval:
  when: input.amount > 100
  ask: [{group: managers, within: 4h}, {group: deputies}]
rate_limit: {rate: 5/s, name: shop}
run:
  http:
    url: "https://shop.example/orders/${input.order}/refunds"
    body: {amount: "${input.amount}"}
    headers_env: {Authorization: SHOP_LOGIN}
