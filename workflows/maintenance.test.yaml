# yaml-language-server: $schema=../schemas/test.schema.json
workflow: maintenance
mocks:
  ticket_parser:
    - output: &ticket
        {language: en, device_id: P1, reported_at: null, is_whole_day: false, hazards: [], gaps: [no_time]}
  sensor_reader:
    - output: {window: null, signals: [], abnormal: null}
  knowledge_search:
    - output: {cases: [], history_size: 0}
  duplicate_finder:
    - output: {key: null}
  iso14224_draft:
    - output: &draft
        is_failure: false
        iso14224: &no_codes
          {equipment_class: null, failure_mode: null, mechanism: null, cause: null, detection_method: null, activity: null}
        confidence: 0.7
        evidence: []
  report_writer:
    - output:
        is_failure: false
        iso14224: *no_codes
        site_code: null
        confidence: 0.7
        needs_review: false
        sensors: {abnormal: null}
        similar_cases: []
        recommendation: {item: P1, first_check: None, urgency: routine, why: No failure}
        report: A report
cases:
  - name: a ticket becomes a report
    input: {text: 1000 hr service}
    expect: {status: succeeded, path: [parse, investigate, report, done], output: {report: A report}}

  - name: a safety matter goes to a person before anything else
    input: {text: smoke from the panel}
    mocks: &hazard
      ticket_parser: [output: {<<: *ticket, hazards: [smoke]}]
      safety_escalation: [error: SAFETY_MATTER]
    expect: {status: waiting, waiting: [error_code: 110], calls: [ticket_parser, safety_escalation]}

  - name: and gets its report once they have dealt with it
    input: {text: smoke from the panel}
    mocks: *hazard
    then: [{resolve: output, value: {action_taken: Isolated}}]
    expect: {status: succeeded, path: [parse, safety, investigate, report, done]}

  - name: a failure is compared with the open tickets
    input: {text: pump is hot}
    mocks:
      iso14224_draft: [output: {<<: *draft, is_failure: true}]
      duplicate_finder: [output: {key: k}, output: {duplicate_of: T-1}]
    expect: {status: succeeded, path: [parse, investigate, deduplicate, report, done]}

  - name: unreadable sensors do not hold the report up
    input: {text: pump is hot}
    mocks:
      sensor_reader: [error: DATA_UNREADABLE]
      sensor_reader_mqtt: [error: DATA_UNREADABLE]
    expect:
      status: succeeded
      calls:
        - ticket_parser
        - sensor_reader
        - knowledge_search
        - iso14224_draft
        - duplicate_finder
        - sensor_reader
        - sensor_reader
        - sensor_reader_mqtt
        - {agent: report_writer, input: {sensors: null}}

  - name: nor does a language model that fails
    input: {text: pump is hot}
    mocks:
      iso14224_draft: [output: {<<: *draft, choices: {}}]
      model_draft: [error: NO_MODEL]
      draft_checker: [output: *draft]
    expect: {status: succeeded, path: [parse, investigate, consult, check, report, done]}

  - name: nor do open tickets that cannot be read
    input: {text: pump is hot}
    mocks:
      iso14224_draft: [output: {<<: *draft, is_failure: true, choices: {}}]
      duplicate_finder: [output: {key: k}, error: DATA_UNREADABLE]
      model_draft: [error: NO_MODEL]
      draft_checker: [output: *draft]
    expect: {status: succeeded, path: [parse, investigate, deduplicate, consult, check, report, done]}
