# yaml-language-server: $schema=../../../schemas/contract.schema.json
# It has no `run`, so Belay leaves its tasks to another consumer.
name: word_counter
version: 1.0.0
description: Counts the words of a text
input_schema:
  type: object
  properties:
    text: {type: string}
    seconds: {type: number, minimum: 0, description: How long the work takes}
  required: [text, seconds]
output_schema:
  type: object
  properties:
    words: {type: integer}
  required: [words]
error_codes:
  - {code: 101, name: EMPTY_TEXT}
timeout: 60s
