# yaml-language-server: $schema=../schemas/contract.schema.json
name: knowledge_search
version: 1.1.0
description: Finds the past cases and the passages of manuals that are most like a ticket
input_schema:
  type: object
  properties:
    query: {type: string}
    ticket_id: {type: [string, integer, "null"], description: The case that is never cited}
    device_id: {type: [string, "null"]}
    before: {type: [string, "null"], format: date-time, description: Now if it is null}
    after: {type: [string, "null"], format: date-time}
    equipment:
      enum: [device, class, any]
      default: class
      description: Only this device's cases; those and any that name no other class; or all
    sources: {type: array, items: {enum: [cases, manuals]}, default: [cases, manuals]}
    limit: {type: integer, minimum: 1, maximum: 20, default: 3}
  required: [query]
output_schema:
  type: object
  properties:
    cases: &cases
      type: array
      items: {type: object, required: [id, date, text, action, score]}
    repeats: *cases
    same_item: *cases
    manuals:
      type: array
      items: {type: object, required: [id, heading, text, score]}
    history_size: {type: integer}
    passage_count: {type: integer}
    lexical_because: {enum: [no_model, model_unavailable, still_embedding, null]}
    # These three are of the best result.
    relevance_score: {type: number, minimum: 0, maximum: 1}
    recency_days: {type: [integer, "null"]}
    source_trustworthiness: {type: [string, "null"]}
  required: [cases, history_size]
arbitration_rules:
  - {name: relevance_score, type: float, min: 0.0, max: 1.0, weight: 0.6}
  - {name: recency_days, type: integer, min: 0, max: 3650, prefer: lower, weight: 0.3}
  - name: source_trustworthiness
    type: string
    mapping: {official_manual: 1.0, engineer_correction: 0.9, field_report: 0.7}
    weight: 0.1
error_codes:
  - {code: 104, name: DATA_UNREADABLE, transient: true, suggested_action: Check the data folder}
run:
  builtin: knowledge_search
  # After the first two, these only serve to find or download the embedding model.
  env: [
    BELAY_DATA, BELAY_KAFKA,
    HF_HOME, HF_HUB_CACHE, XDG_CACHE_HOME, HF_ENDPOINT, HF_TOKEN, HF_HUB_OFFLINE,
    HF_HUB_DOWNLOAD_TIMEOUT, HTTPS_PROXY, https_proxy, NO_PROXY, no_proxy, SSL_CERT_FILE, SSL_CERT_DIR,
  ]
  # Each process holds its own copy of the model.
  pool: 1
  concurrency: 8
resources: {memory: 2GB}
# The first call after a large import, or on a new worker, builds the index.
timeout: 5m
