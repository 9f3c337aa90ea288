name: refunds_of_day
version: 1
input_schema: {type: object, properties: {day: {type: string}}, required: [day]}
output_schema: {type: array}
rate_limit: {rate: 5/s, name: shop}
run:
  http:
    method: GET
    url: https://shop.example/refunds
    query: {day: "${input.day}"}
    headers_env: {Authorization: SHOP_LOGIN}
