# yaml-language-server: $schema=../schemas/contract.schema.json
name: sensor_reader
version: 2.1.0
description: Judges a device's recorded readings around the time of a ticket
input_schema:
  type: object
  properties:
    device_id: {type: [string, "null"]}
    aliases: {type: array, items: {type: string}, maxItems: 100}
    reported_at: {type: [string, "null"], format: date-time}
    is_whole_day: {type: boolean, default: false}
    window_seconds: {type: integer, minimum: 1, maximum: 604800, default: 14400}
    after_seconds: {type: integer, minimum: 0, maximum: 604800, default: 0}
    baseline:
      type: [object, "null"]
      properties:
        from: {type: string, format: date-time}
        to: {type: string, format: date-time}
      required: [from, to]
  required: [device_id]
output_schema:
  type: object
  properties:
    window: {type: [object, "null"], required: [from, to]}
    signals:
      type: array
      items: {type: object, required: [name, count, age_seconds, quality, findings, abnormal]}
    abnormal: {type: [boolean, "null"]}
    silent_sources: {type: array, items: {type: string}}
    stopped_seconds: {type: integer}
    ambiguous_devices: {type: array, items: {type: string}}
  required: [window, signals, abnormal]
error_codes:
  - {code: 101, name: CONNECTION_TIMEOUT, transient: true, suggested_action: Run `belay maintenance sources`}
  - {code: 102, name: INVALID_DEVICE, suggested_action: Check that the device is registered}
  - {code: 103, name: STILL_CATCHING_UP, transient: true, suggested_action: Wait for the worker to copy the readings}
  - {code: 104, name: DATA_UNREADABLE, transient: true, suggested_action: Check the data folder}
run: {builtin: sensor_reader, env: [BELAY_DATA, BELAY_KAFKA], concurrency: 8}
resources: {memory: 512MB}
# Each call in a process may first wait 20 s for the store.
timeout: 3m
fallback: [sensor_reader_mqtt]
