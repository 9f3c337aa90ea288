# yaml-language-server: $schema=../schemas/contract.schema.json
name: safety_escalation
version: 2.0.0
description: Puts a safety matter before a person, whose answer is its output
input_schema:
  type: object
  properties:
    text: {type: string}
    device_id: {type: [string, "null"]}
    hazards: {type: array, items: {type: string}}
  required: [text, hazards]
output_schema:
  type: object
  properties:
    action_taken: {type: string, pattern: '\S', description: What was done to make the area safe}
  required: [action_taken]
error_codes:
  - code: 110
    name: SAFETY_MATTER
    suggested_action: Make the area safe, then give what was done as `action_taken` to get the report
run: {builtin: safety_escalation, pool: 1}
resources: {memory: 128MB}
