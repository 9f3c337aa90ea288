name: summarise
version: 1
input_schema: {type: object, properties: {refunds: {type: array}}, required: [refunds]}
output_schema: {type: string}
run:
  llm: {prompt: Sum up the day's refunds for a manager in three sentences.}
