name: postgres_search
version: 1.0.0
description: Finds past cases in PostgreSQL, by their meaning and by their words
input_schema:
  type: object
  properties:
    query: {type: string}
    limit: {type: integer}
  required: [query]
output_schema:
  type: object
  properties:
    cases:
      type: array
      items: {type: object, required: [id, date, text, action, score]}
    relevance_score: {type: number}
    recency_days: {type: [integer, "null"]}
    source_trustworthiness: {type: [string, "null"]}
  required: [cases, relevance_score]
# These are the rules of knowledge_search, so that the two scores mean the same.
arbitration_rules:
  - {name: relevance_score, type: float, min: 0.0, max: 1.0, weight: 0.6}
  - {name: recency_days, type: integer, min: 0, max: 3650, prefer: lower, weight: 0.3}
  - {name: source_trustworthiness, type: string, mapping: {field_report: 0.7}, weight: 0.1}
error_codes:
  - {code: 101, name: DATABASE_UNREACHABLE, transient: true, suggested_action: Check DATABASE_URL}
run:
  command: [python3, agents/postgres_search.py]
  # After the first, these only serve to find or download the embedding model.
  env: [DATABASE_URL, HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_HUB_OFFLINE, HTTPS_PROXY, SSL_CERT_FILE]
  pool: 1
timeout: 2m
