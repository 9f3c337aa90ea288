name: write_back
version: 1
description: Keeps one item of the SAP notification in step with its accepted report
input_schema:
  type: object
  properties:
    ticket_id: {type: string}
    report: {type: object}
  required: [ticket_id, report]
initial_state: start
states:
  - name: start
    transitions:
      # A ticket of the watch has no notification.
      - {target: skipped, cond: "input.ticket_id.startsWith('watch-')"}
      - {target: read}

  - name: read
    on_enter: {call: sap_notification, input: {notification: "${input.ticket_id}"}}
    transitions:
      - {target: change, cond: "result.items.exists(it, it.text.startsWith('Belay: '))"}
      - {target: add}

  - name: add
    on_enter:
      call: sap_add_item
      input:
        notification: "${input.ticket_id}"
        token: "${steps.read.token}"
        cookie: "${steps.read.cookie}"
        fields: &fields
          # SAP takes 40 characters.
          MaintNotifItemText: >-
            Belay: ${[
              input.report.iso14224.failure_mode != null
                ? input.report.iso14224.failure_mode.code + ' ' + input.report.iso14224.failure_mode.name
                : input.report.is_failure == false ? 'no failure' : 'no failure mode'
            ].map(text, size(text) > 33 ? text.substring(0, 33) : text)[0]}
          # If your site codes are the damage codes of one code group, add:
          # MaintNotifDamageCodeGroup: PUMP
          # MaintNotificationDamageCode: "${input.report.site_code}"
    on_error: [{codes: [FORBIDDEN], target: stale}]
    transitions: [{target: written}]

  - name: change
    on_enter:
      call: sap_change_item
      input:
        notification: "${input.ticket_id}"
        item: "${steps.read.items.filter(it, it.text.startsWith('Belay: '))[0].number}"
        etag: "${steps.read.items.filter(it, it.text.startsWith('Belay: '))[0].etag}"
        token: "${steps.read.token}"
        cookie: "${steps.read.cookie}"
        fields: *fields
    on_error: [{codes: [FORBIDDEN, CHANGED_MEANWHILE], target: stale}]
    transitions: [{target: written}]

  # The token's session may have expired, and then a new one will do.
  - name: stale
    transitions: [{target: read, cond: visits < 3}, {target: refused}]

  - {name: refused, end: failed}
  - {name: skipped, end: succeeded, output: {written: false}}
  - {name: written, end: succeeded, output: {written: true}}
