# yaml-language-server: $schema=../schemas/test.schema.json
workflow: correct
mocks:
  case_recorder: [&recorded {output: {case_id: T-1, labels: {site_code: SEAL}}}]
cases:
  - name: a correction is recorded
    input: {ticket_id: T-1, text: gland weeping, site_code: SEAL}
    expect: {status: succeeded, output: {case_id: T-1}}

  - name: an accepted report goes on to be written back
    input: {ticket_id: watch-1, text: gland weeping, accepted: {is_failure: true}}
    expect: {status: succeeded, path: [record, write_back, done]}

  - name: one with an unknown code waits to be amended
    input: {ticket_id: T-1, text: gland weeping, failure_mode: WET}
    mocks:
      case_recorder: [error: INVALID_CORRECTION, *recorded]
    then: [amend: {failure_mode: ELP}]
    expect:
      status: succeeded
      calls: [case_recorder, {agent: case_recorder, input: {correction: {failure_mode: ELP}}}]
