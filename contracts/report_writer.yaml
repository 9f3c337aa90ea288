# yaml-language-server: $schema=../schemas/contract.schema.json
name: report_writer
version: 2.1.0
description: Writes the report from what the other agents found
input_schema:
  type: object
  properties:
    text: {type: string}
    ticket: {type: object}
    draft: {type: object}
    sensors: {type: [object, "null"]}
    cases: {type: [object, "null"]}
    action_taken: {type: [string, "null"]}
    duplicate_of: {type: [string, "null"]}
    duplicates_unchecked: {type: boolean}
    if_not_understood: {type: [boolean, "null"], default: null, description: What is_failure then is}
  required: [text, ticket, draft, sensors, cases]
output_schema:
  type: object
  properties:
    text: {type: string}
    gaps: {type: array, items: {type: string}}
    unavailable: {type: array, items: {enum: [sensors, cases]}}
    hazards: {type: array, items: {type: string}}
    action_taken: {type: [string, "null"]}
    device_id: {type: [string, "null"]}
    asset: {type: [object, "null"]}
    reported_at: {type: [string, "null"]}
    is_failure: {type: [boolean, "null"], description: Null if the ticket was not understood}
    iso14224: {type: object}
    site_code: {type: [string, "null"]}
    confidence: {type: number}
    needs_review: {type: boolean}
    review_reasons: {type: array, items: {type: string}}
    coded_by: {enum: [lexicon, history, correction, model]}
    sensors: {type: object, required: [abnormal]}
    similar_cases: {type: array}
    repeat_of: {type: array, items: {type: string}}
    duplicate_of: {type: [string, "null"]}
    manuals: {type: array}
    search: {enum: [hybrid, lexical, null]}
    recommendation: {type: object, required: [item, first_check, urgency, why]}
    report: {type: string, description: Markdown}
  required:
    [is_failure, iso14224, site_code, confidence, needs_review, sensors, similar_cases, recommendation, report]
run: {builtin: report_writer, concurrency: 8}
resources: {memory: 128MB}
