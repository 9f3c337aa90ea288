# yaml-language-server: $schema=../schemas/contract.schema.json
name: ticket_parser
version: 1.1.0
description: Finds a ticket's language, device, time, priority and hazards
input_schema:
  type: object
  properties:
    text: {type: string}
    long_text: {type: [string, "null"]}
    device_id: {type: [string, integer, "null"]}
    reported_at: {type: [string, number, "null"]}
    order_type: {type: [string, integer, "null"]}
    priority: {type: [string, integer, "null"]}
  required: [text]
output_schema:
  type: object
  properties:
    language: {enum: [en, zh]}
    device_id: {type: [string, "null"]}
    device_aliases: {type: array, items: {type: string}}
    reported_at: {type: [string, "null"], format: date-time}
    is_whole_day: {type: boolean}
    hazards: {type: array, items: {type: string}}
    gaps:
      type: array
      items: {enum: [no_device, several_devices, no_time, unreadable_time, ambiguous_date]}
    asset:
      type: [object, "null"]
      description: The device's row in the register
      required: [id, class, criticality, location]
    order_type: {enum: [corrective, preventive, null]}
    priority: {enum: [emergency, high, normal, low, null]}
    unknown_priority: {type: [string, "null"]}
  required: [language, device_id, reported_at, is_whole_day, hazards, gaps]
error_codes:
  - code: 102
    name: INVALID_DEVICE
    suggested_action: Amend the ticket's device_id, or add the device to the register and retry
# One process keeps a file's tickets in order, which decides between duplicates of the same time.
run: {builtin: ticket_parser, pool: 1, concurrency: 8}
resources: {memory: 128MB}
