# yaml-language-server: $schema=../../../schemas/workflow.schema.json
name: count
version: 1
input_schema:
  type: object
  properties:
    id: {type: [string, integer]}
    text: {type: string}
    seconds: {type: number, minimum: 0, default: 0}
  required: [text]
initial_state: count
states:
  - name: count
    on_enter: {call: word_counter, input: {text: "${input.text}", seconds: "${input.seconds}"}}
    transitions: [{target: done}]
    on_error: [{codes: [EMPTY_TEXT], target: empty}]
  - name: done
    end: succeeded
    output: "${steps.count}"
  - name: empty
    end: failed
    output: {reason: "${error.message}"}
