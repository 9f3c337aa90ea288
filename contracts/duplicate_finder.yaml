# yaml-language-server: $schema=../schemas/contract.schema.json
name: duplicate_finder
version: 1.0.0
description: Records the fault that a ticket reports, and finds an open ticket for the same one
input_schema:
  type: object
  properties:
    action: {enum: [record, find]}
    ticket_id: {type: [string, integer, "null"]}
    run_id: {type: string, description: What a ticket with no id is cited by}
    text: {type: string}
    long_text: {type: [string, "null"]}
    device_id: {type: [string, "null"]}
    reported_at: {type: [string, "null"], format: date-time, description: Now if it is null}
    key: {type: string, description: What `record` gave}
  required: [action]
  if: {properties: {action: {const: record}}}
  then: {required: [run_id, text]}
  else: {required: [key]}
output_schema:
  type: object
  properties:
    key: {type: [string, "null"], description: Null for a ticket with no device or no fault}
    duplicate_of: {type: [string, "null"]}
error_codes:
  - {code: 104, name: DATA_UNREADABLE, transient: true, suggested_action: Check the data folder}
run: {builtin: duplicate_finder, env: [BELAY_DATA, BELAY_KAFKA], pool: 1, concurrency: 8}
resources: {memory: 1GB}
# The first call on a new worker reads every reported fault.
timeout: 5m
