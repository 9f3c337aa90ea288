# yaml-language-server: $schema=../schemas/workflow.schema.json
name: correct
version: 1
description: An engineer's correction becomes a labelled case, and an accepted report is written back
input_schema:
  type: object
  properties:
    # The correction's own, and the ticket's too if there is no ticket_id.
    id: {type: [string, integer, "null"]}
    ticket_id: {type: [string, integer, "null"], maxLength: 200}
    text: {type: string, pattern: '\S', maxLength: 100000}
    device_id: {type: [string, integer, "null"], maxLength: 200}
    reported_at: {type: [string, number, "null"], x-date: true}
    action: {type: [string, "null"], maxLength: 100000}
    by: {type: [string, "null"], maxLength: 500}
    # The workbench gives the report as it was accepted. Nothing is learnt from it.
    accepted: {type: [object, "null"]}
    # Without that, at least one of the rest. ISO 14224 codes may be given by code or by name.
    is_failure: {type: [boolean, "null"]}
    site_code: &code {type: [string, number, "null"], maxLength: 200}
    equipment_class: *code
    failure_mode: *code
    mechanism: *code
    cause: *code
    detection_method: *code
    activity: *code
    # The fields that are to have no code.
    clear: {type: [array, "null"], items: {type: string}}
  required: [text]
# Two write-backs of one ticket at once would each find no entry, and each add one.
key: "${has(input.accepted) && input.accepted != null && has(input.ticket_id) ? input.ticket_id : null}"
initial_state: record
states:
  - name: record
    on_enter: {call: case_recorder, input: {correction: "${input}", run_id: "${run.id}"}}
    transitions:
      - target: write_back
        cond: has(input.accepted) && input.accepted != null && has(input.ticket_id) && input.ticket_id != null
      - {target: done}

  - name: write_back
    on_enter:
      workflow: write_back
      input:
        ticket_id: "${string(input.ticket_id)}"
        by: "${has(input.by) ? input.by : null}"
        report: "${input.accepted}"
    transitions: [{target: done}]

  - name: done
    end: succeeded
    output: "${steps.record}"
