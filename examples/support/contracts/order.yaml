name: order
version: 1
description: Look up an order, with what was paid for it.
input_schema: {type: object, properties: {order: {type: string}}, required: [order]}
output_schema: {type: object}
error_codes:
  - {code: 404, name: NO_SUCH_ORDER}
rate_limit: {rate: 5/s, name: shop}
run:
  http:
    method: GET
    url: "https://shop.example/orders/${input.order}"
    headers_env: {Authorization: SHOP_LOGIN}
