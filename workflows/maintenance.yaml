# yaml-language-server: $schema=../schemas/workflow.schema.json
name: maintenance
version: 1
description: A ticket, recorded readings and past cases become an ISO 14224 report
input_schema:
  type: object
  properties:
    # x-columns are the headers of SAP, Maximo and others. A row takes the first that it has filled.
    id:
      type: [string, integer, "null"]
      x-columns: [
        Notification, Notifictn, Notificatn, MaintenanceNotification, QMNUM, Meldung, 通知单,
        Order, MaintenanceOrder, AUFNR, Auftrag, 订单,
        [siteid, wonum], wonum, [Site, Work Order], Work Order, Ticket ID, 工单号, 工单编号,
      ]
    text:
      type: string
      pattern: '\S'
      maxLength: 100000
      x-columns: [
        Short text, NotificationText, MaintenanceOrderDesc, QMTXT, KTEXT, Kurztext, 故障描述,
        Description, Beschreibung, 描述, Summary,
      ]
    long_text:
      type: [string, "null"]
      maxLength: 100000
      x-columns: [
        MaintNotificationLongText, MaintNotifLongTextForEdit, Long description,
        description_longdescription, ldtext, Langtext, 长文本, 详细描述, Details,
      ]
    device_id:
      type: [string, integer, "null"]
      x-columns: [
        Equipment, EQUNR, TechnicalObjectLabel, assetnum, Asset, Asset ID, 设备编号, 设备,
        Functional Loc., Functional Location, TPLNR, Techn. Platz, 功能位置,
      ]
    reported_at:
      type: [string, number, "null"]
      x-date: true
      x-columns: [
        [Notif.date, Notif. Time], Notif.date, [Notification date, Notification time],
        Notification date, [QMDAT, MZEIT], QMDAT,
        [NotificationCreationDate, NotificationCreationTime], NotificationCreationDate,
        [Meldungsdatum, Meldezeit], Meldungsdatum, 通知日期,
        reportdate, Reported Date, 报修时间, 报修日期,
        [Created on, Created at], Created on, [ERDAT, ERZEIT], ERDAT, Angelegt am, 创建日期,
        [Malfunct. start, Start Malfn (T)], Malfunct. start, [Date, Time], Date, 日期,
        Basic start date, Bas. start date, Bsc start, Bsc start date, GSTRP,
      ]
    order_type:
      type: [string, integer, "null"]
      x-columns: [
        MaintenanceOrderType, AUART, Auftragsart, 订单类型, 工单类型, worktype, WO Type, PM Type,
        Work Order Type, Notification type, Notifictn type, QMART, Meldungsart, 通知类型,
      ]
    priority:
      type: [string, integer, "null"]
      x-columns: [MaintPriority, PRIOK, Priorität, wopriority, 优先级, 紧急程度]
  required: [text]
  x-other-columns: false
csv_columns:
  - source
  - id=input.id
  - device_id=device_id|input.device_id
  - reported_at=input.reported_at
  - text=input.text
  - status
  - is_failure
  - equipment_class=iso14224.equipment_class.code
  - failure_mode=iso14224.failure_mode.code
  - failure_mode_name=iso14224.failure_mode.name
  - mechanism=iso14224.mechanism.code
  - cause=iso14224.cause.code
  - detection_method=iso14224.detection_method.code
  - activity=iso14224.activity.code
  - site_code
  - confidence
  - needs_review
  - sensors_abnormal=sensors.abnormal
  - similar_cases=similar_cases.*.id
  - item=recommendation.item
  - first_check=recommendation.first_check
  - urgency=recommendation.urgency
  - why=recommendation.why
  - message
  - run_id
  - urgency_score=recommendation.urgency_score
  - duplicate_of
  - reviewed_by
  - corrected_fields
initial_state: parse
states:
  - name: parse
    on_enter: {call: ticket_parser, input: "${input}"}
    transitions:
      - {target: safety, cond: size(result.hazards) > 0}
      - {target: investigate}

  - name: safety
    on_enter:
      call: safety_escalation
      input:
        text: "${input.text}"
        device_id: "${steps.parse.device_id}"
        hazards: "${steps.parse.hazards}"
    transitions: [{target: investigate}]

  - name: investigate
    on_enter:
      parallel:
        sensors:
          call: sensor_reader
          input:
            # Without the ticket's time, the device's readings could be from any other day.
            device_id: &timed_device "${'unreadable_time' in steps.parse.gaps || 'ambiguous_date' in steps.parse.gaps ? null : steps.parse.device_id}"
            aliases: "${has(steps.parse.device_aliases) ? steps.parse.device_aliases : []}"
            reported_at: "${steps.parse.reported_at}"
            is_whole_day: "${steps.parse.is_whole_day}"
          optional: true
        cases:
          call: knowledge_search
          input:
            query: "${input.text}"
            ticket_id: &ticket_id "${has(input.id) ? input.id : null}"
            device_id: "${steps.parse.device_id}"
            before: "${steps.parse.reported_at}"
          optional: true
        draft:
          call: iso14224_draft
          input:
            text: "${input.text}"
            long_text: &long_text "${has(input.long_text) ? input.long_text : null}"
            order_type: "${has(steps.parse.order_type) ? steps.parse.order_type : null}"
            equipment_class: "${has(steps.parse.asset) && steps.parse.asset != null ? steps.parse.asset.class : null}"
        recorded:
          call: duplicate_finder
          input:
            action: record
            ticket_id: *ticket_id
            run_id: "${run.id}"
            text: "${input.text}"
            long_text: *long_text
            device_id: *timed_device
            reported_at: "${steps.parse.reported_at}"
          optional: true
    transitions:
      - target: deduplicate
        cond: result.draft.is_failure && result.recorded != null && result.recorded.key != null
      # The draft lists its choices only if belay.toml has [models.default].
      - &to_consult
        target: consult
        cond: has(steps.investigate.draft.choices) && steps.investigate.draft.choices != null
      - {target: report}

  - name: deduplicate
    on_enter:
      parallel:
        found:
          call: duplicate_finder
          input: {action: find, key: "${steps.investigate.recorded.key}"}
          optional: true
    transitions: [*to_consult, {target: report}]

  - name: consult
    on_enter:
      parallel:
        proposal:
          call: model_draft
          input:
            ticket: {text: "${input.text}", device_id: "${steps.parse.device_id}"}
            first_draft:
              is_failure: "${steps.investigate.draft.is_failure}"
              iso14224: "${steps.investigate.draft.iso14224}"
            readings: "${steps.investigate.sensors}"
            history: "${steps.investigate.cases}"
            code_tables: "${steps.investigate.draft.choices}"
          optional: true
    transitions: [{target: check}]

  - name: check
    on_enter:
      call: draft_checker
      input:
        text: "${input.text}"
        device_id: "${steps.parse.device_id}"
        draft: "${steps.investigate.draft}"
        sensors: "${steps.investigate.sensors}"
        cases: "${steps.investigate.cases}"
        proposal: "${steps.consult.proposal}"
    transitions: [{target: report}]

  - name: report
    on_enter:
      call: report_writer
      input:
        text: "${input.text}"
        ticket: "${steps.parse}"
        draft: "${has(steps.check) ? steps.check : steps.investigate.draft}"
        sensors: "${steps.investigate.sensors}"
        cases: "${steps.investigate.cases}"
        action_taken: "${has(steps.safety) && has(steps.safety.action_taken) ? steps.safety.action_taken : null}"
        duplicate_of: "${has(steps.deduplicate) && steps.deduplicate.found != null ? steps.deduplicate.found.duplicate_of : null}"
        duplicates_unchecked: "${steps.investigate.recorded == null || (has(steps.deduplicate) && steps.deduplicate.found == null)}"
    transitions: [{target: done}]

  - name: done
    end: succeeded
    output: "${steps.report}"
