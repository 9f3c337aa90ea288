name: find_cases
version: 1.0.0
description: Asks both searches, and keeps the better answer
input_schema:
  type: object
  properties:
    text: {type: string}
  required: [text]
initial_state: search
states:
  - name: search
    on_enter:
      join: best
      parallel:
        built_in: {call: knowledge_search, input: {query: "${input.text}"}}
        postgres: {call: postgres_search, input: {query: "${input.text}"}, optional: true}
    end: succeeded
    output:
      source: "${result.branch}"
      scores: "${result.scores}"
      cases: "${result.output.cases}"
