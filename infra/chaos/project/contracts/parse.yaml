name: parse
version: 1.0.0
input_schema: {type: object, required: [value]}
output_schema: {type: object, required: [value]}
error_codes: [{code: 101, name: BUSY, transient: true}]
run:
  command: [python3, agents/ledger_agent.py, parse]
  env: [CHAOS_LEDGER, CHAOS_NODE]
  pool: 1
  concurrency: 32
