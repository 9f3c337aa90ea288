name: belay-model
version: 1
description: One turn of an `agent` action
input_schema: {}
output_schema:
  type: object
  additionalProperties: false
  properties:
    text: {type: string}
    calls:
      type: array
      maxItems: 128
      items:
        type: object
        required: [name]
        properties: {id: {type: string}, name: {type: string}, arguments: {}}
    end: {enum: [complete, truncated, overflow]}
    model: {type: string}
    prompt_tokens_max: {type: integer, minimum: 0, maximum: 4294967295}
    reasoning: {}
run: {builtin: belay-model, pool: 1, concurrency: 2048}
uses_model: true
# Each model has a timeout of its own in belay.toml, which a run is not pinned to.
timeout: 1d
max_retries: 4
