name: assess
version: 1.0.0
input_schema: {type: object, required: [value]}
output_schema: {type: object, required: [value]}
run:
  command: [python3, agents/ledger_agent.py, assess]
  env: [CHAOS_LEDGER, CHAOS_NODE]
  pool: 1
  concurrency: 32
