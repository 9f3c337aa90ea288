name: write_back
version: 1
description: Adds an accepted report to the work log of its Maximo work order
input_schema:
  type: object
  properties:
    ticket_id: {type: string, description: "SITE/WONUM, or WONUM"}
    by: {type: [string, "null"]}
    report: {type: object}
  required: [ticket_id, by, report]
initial_state: start
states:
  - name: start
    transitions:
      # A ticket of the watch has no work order.
      - {target: skipped, cond: "input.ticket_id.startsWith('watch-')"}
      - {target: find}

  - name: find
    on_enter:
      call: maximo_work_order
      input:
        siteid: "${input.ticket_id.contains('/') ? input.ticket_id.split('/')[0] : null}"
        wonum: "${input.ticket_id.substring(input.ticket_id.indexOf('/') + 1)}"
    transitions:
      - {target: add, cond: size(result.ids) == 1}
      - {target: no_single_work_order}

  - name: add
    on_enter:
      call: maximo_add_log
      input:
        id: "${steps.find.ids[0]}"
        summary: "Belay: ${input.report.iso14224.failure_mode != null ? input.report.iso14224.failure_mode.code : input.report.is_failure == false ? 'no failure' : 'no failure mode'}"
        details: >-
          ${['equipment_class', 'failure_mode', 'mechanism', 'cause', 'detection_method', 'activity']
              .filter(field, input.report.iso14224[field] != null)
              .map(field, field + ': ' + input.report.iso14224[field].code + ' ' + input.report.iso14224[field].name)
            + (input.report.site_code == null ? [] : ['site_code: ' + input.report.site_code])
            + (input.report.action == null ? [] : ['action: ' + input.report.action])
            + (input.by == null ? [] : ['accepted by: ' + input.by])}
    on_error: [{codes: [ALREADY_WRITTEN], target: written}]
    transitions: [{target: written}]

  - name: no_single_work_order
    end: failed
    output: {reason: "Maximo has ${size(steps.find.ids)} work orders for ${input.ticket_id}"}

  - {name: skipped, end: succeeded, output: {written: false}}
  - {name: written, end: succeeded, output: {written: true}}
