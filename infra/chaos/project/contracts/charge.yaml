name: charge
version: 1.0.0
input_schema: {type: object, required: [value]}
output_schema: {type: object, required: [value]}
effect: irreversible
run:
  command: [python3, agents/ledger_agent.py, charge]
  env: [CHAOS_LEDGER, CHAOS_NODE]
  # A call holds its process while its claim goes round Kafka.
  pool: 12
