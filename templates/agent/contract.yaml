# yaml-language-server: $schema=../schemas/contract.schema.json
name: NAME
version: 0.1.0
description: Counts the words in some texts
input_schema:
  type: object
  properties:
    texts: {type: array, items: {type: string}}
  required: [texts]
output_schema:
  type: object
  properties:
    words: {type: integer}
  required: [words]
error_codes:
  # With `transient: true`, an error is retried.
  - {code: 101, name: EMPTY_TEXT, suggested_action: Remove the empty text}
# If a call changes anything, make this `reversible` with a `compensate` agent, or `irreversible`.
effect: repeatable
run:
  command: COMMAND
