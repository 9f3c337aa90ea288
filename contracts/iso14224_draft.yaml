# yaml-language-server: $schema=../schemas/contract.schema.json
name: iso14224_draft
version: 1.1.0
description: Drafts the ISO 14224 codes that a ticket's words and the plant's history support
input_schema:
  type: object
  properties:
    text: {type: string}
    long_text: {type: [string, "null"]}
    order_type: {enum: [corrective, preventive, null]}
    equipment_class: {type: [string, "null"], description: For a ticket that names no equipment}
  required: [text]
output_schema:
  type: object
  properties:
    is_failure: {type: boolean, description: It says nothing if doubts has not_understood}
    iso14224:
      type: object
      additionalProperties: {type: [object, "null"], required: [code, name]}
      required: [equipment_class, failure_mode, mechanism, cause, detection_method, activity]
    site_code: {type: [string, "null"]}
    confidence: {type: number, minimum: 0, maximum: 1}
    coded_by: {enum: [lexicon, history, correction, model]}
    evidence: {type: array, items: {type: string}}
    claims: {type: array, description: What the ticket says that a sensor could bear out}
    symptom: {type: [string, "null"], description: The mode before it was made to suit the class}
    extent: {enum: [major, minor, null]}
    items: {type: array, items: {type: string}}
    doubts: {type: array}
    choices:
      type: [object, "null"]
      description: The code tables, if a language model is to be asked
  required: [is_failure, iso14224, confidence, evidence]
run:
  builtin: iso14224_draft
  # The last three say where the embedding model is kept.
  env: [BELAY_DATA, BELAY_KAFKA, HF_HOME, HF_HUB_CACHE, XDG_CACHE_HOME]
  pool: 1
  concurrency: 8
resources: {memory: 2GB}
# The first call after a large import, or on a new worker, learns from the whole history.
timeout: 5m
