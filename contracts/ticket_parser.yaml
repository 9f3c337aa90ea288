# yaml-language-server: $schema=../schemas/contract.schema.json
name: ticket_parser
version: 1.0.0
description: Finds a ticket's language, device, time and hazards
input_schema:
  type: object
  properties:
    text: {type: string}
    long_text: {type: [string, "null"]}
    device_id: {type: [string, integer, "null"]}
    reported_at: {type: [string, number, "null"]}
  required: [text]
output_schema:
  type: object
  properties:
    language: {enum: [en, zh]}
    device_id: {type: [string, "null"]}
    reported_at: {type: [string, "null"], format: date-time}
    is_whole_day: {type: boolean}
    hazards: {type: array, items: {type: string}}
    gaps:
      type: array
      items: {enum: [no_device, several_devices, no_time, unreadable_time, ambiguous_date]}
  required: [language, device_id, reported_at, is_whole_day, hazards, gaps]
error_codes:
  - code: 102
    name: INVALID_DEVICE
    suggested_action: Amend the ticket's device_id, or add the device to maintenance.toml and retry
run: {builtin: ticket_parser, concurrency: 8}
resources: {memory: 128MB}
