# Generated from the server's handlers. To update it, run `UPDATE_SCHEMAS=1 cargo test --workspace --lib document`.
openapi: "3.1.0"
info:
  title: Belay
  version: "0.2.0"
  description: >-
    The API of `belay serve`. If the server has tokens or logins, GET needs a
    viewer and POST an operator, but `/v1/workers` a worker. A role may be limited to some
    workflows. Every error has an `error` with `code`, `name` and `message`.
  license:
    name: Apache-2.0
    identifier: Apache-2.0
paths:
  "/v1/workflows/{workflow}/runs":
    post:
      summary: Start a run, as `submit` does, or with `wait` as `run` does
      description: An input with a known id and the same content is the same run.
      operationId: start
      parameters:
      - in: path
        name: workflow
        required: true
        schema:
          type: string
          minLength: 1
        style: simple
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      - in: query
        name: id
        description: Takes the place of the input's own `id`.
        schema:
          description: Takes the place of the input's own `id`.
          type: string
        style: form
      - in: query
        name: source
        description: Where the input came from.
        schema:
          description: Where the input came from.
          type: string
        style: form
      - in: query
        name: key
        description: The same as the header `Idempotency-Key`.
        schema:
          description: The same as the header `Idempotency-Key`.
          type: string
        style: form
      - in: header
        name: Idempotency-Key
        description: >-
          However often it is sent with this key, a command counts once, and an input
          without an id is the same run.
        schema:
          description: >-
            However often it is sent with this key, a command counts once, and an input
            without an id is the same run.
          type: string
        style: simple
      - in: header
        name: traceparent
        description: The trace to continue.
        schema:
          description: The trace to continue.
          type: string
        style: simple
      requestBody:
        content:
          application/json:
            schema:
              description: An object with any fields.
              type: object
              additionalProperties: true
        required: true
      responses:
        "200":
          description: The run's line
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Line"
        "409":
          description: The id is taken by another input, or the workflow cannot run here
          content:
            application/json:
              schema:
                anyOf:
                - $ref: "#/components/schemas/Line"
                - $ref: "#/components/schemas/Problem"
        "422":
          description: The input is rejected
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Line"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/runs/{run}/resolve":
    post:
      summary: Answer what a run waits for
      operationId: resolve
      parameters:
      - in: path
        name: run
        description: The run's id, percent-encoded.
        required: true
        schema:
          description: The run's id, percent-encoded.
          type: string
          minLength: 1
        style: simple
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      - in: query
        name: key
        description: The same as the header `Idempotency-Key`.
        schema:
          description: The same as the header `Idempotency-Key`.
          type: string
        style: form
      - in: header
        name: Idempotency-Key
        description: >-
          However often it is sent with this key, a command counts once, and an input
          without an id is the same run.
        schema:
          description: >-
            However often it is sent with this key, a command counts once, and an input
            without an id is the same run.
          type: string
        style: simple
      requestBody:
        content:
          application/json:
            schema:
              description: The body of `resolve`.
              type: object
              properties:
                request:
                  description: The id of the request to answer. It is needed when several wait.
                  type:
                  - string
                  - "null"
                answer:
                  description: A person's answer to a request.
                  oneOf:
                  - type: string
                    enum:
                    - retry
                    - fail
                    - approve
                    - reject
                  - type: object
                    properties:
                      output: {}
                    required:
                    - output
                    additionalProperties: false
                  - description: Approves the call with this input in place of its own.
                    type: object
                    properties:
                      approve_with: {}
                    required:
                    - approve_with
                    additionalProperties: false
                reason:
                  description: Why this answer was given. It is kept in the run's history.
                  type:
                  - string
                  - "null"
              additionalProperties: false
              required:
              - answer
        required: true
      responses:
        "200":
          description: A run's line after a command, with what the command's sender should know.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/CommandResult"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/runs/{run}/signals/{name}":
    post:
      summary: Send a signal
      description: The body is the signal's value. A signal that is sent early is kept.
      operationId: signal
      parameters:
      - in: path
        name: run
        description: The run's id, percent-encoded.
        required: true
        schema:
          description: The run's id, percent-encoded.
          type: string
          minLength: 1
        style: simple
      - in: path
        name: name
        required: true
        schema:
          type: string
          minLength: 1
        style: simple
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      - in: query
        name: key
        description: The same as the header `Idempotency-Key`.
        schema:
          description: The same as the header `Idempotency-Key`.
          type: string
        style: form
      - in: header
        name: Idempotency-Key
        description: >-
          However often it is sent with this key, a command counts once, and an input
          without an id is the same run.
        schema:
          description: >-
            However often it is sent with this key, a command counts once, and an input
            without an id is the same run.
          type: string
        style: simple
      requestBody:
        content:
          application/json:
            schema: {}
      responses:
        "200":
          description: A run's line after a command, with what the command's sender should know.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/CommandResult"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/runs/{run}/cancel":
    post:
      summary: Stop a run, and undo what can be undone
      description: With `wait`, the answer's `not_undone` lists the side effects that remain.
      operationId: cancel
      parameters:
      - in: path
        name: run
        description: The run's id, percent-encoded.
        required: true
        schema:
          description: The run's id, percent-encoded.
          type: string
          minLength: 1
        style: simple
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      - in: query
        name: key
        description: The same as the header `Idempotency-Key`.
        schema:
          description: The same as the header `Idempotency-Key`.
          type: string
        style: form
      - in: header
        name: Idempotency-Key
        description: >-
          However often it is sent with this key, a command counts once, and an input
          without an id is the same run.
        schema:
          description: >-
            However often it is sent with this key, a command counts once, and an input
            without an id is the same run.
          type: string
        style: simple
      requestBody:
        content:
          application/json:
            schema:
              description: The body of `cancel`.
              type: object
              properties:
                reason:
                  description: Why the run is cancelled. It is kept in the run's history.
                  type:
                  - string
                  - "null"
              additionalProperties: false
      responses:
        "200":
          description: A run's line after a command, with what the command's sender should know.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/CommandResult"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/runs/{run}/amend":
    post:
      summary: Change the input of a run that has not ended
      description: The body is a JSON merge patch.
      operationId: amend
      parameters:
      - in: path
        name: run
        description: The run's id, percent-encoded.
        required: true
        schema:
          description: The run's id, percent-encoded.
          type: string
          minLength: 1
        style: simple
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      - in: query
        name: key
        description: The same as the header `Idempotency-Key`.
        schema:
          description: The same as the header `Idempotency-Key`.
          type: string
        style: form
      - in: header
        name: Idempotency-Key
        description: >-
          However often it is sent with this key, a command counts once, and an input
          without an id is the same run.
        schema:
          description: >-
            However often it is sent with this key, a command counts once, and an input
            without an id is the same run.
          type: string
        style: simple
      requestBody:
        content:
          application/json:
            schema:
              description: An object with any fields.
              type: object
              additionalProperties: true
        required: true
      responses:
        "200":
          description: A run's line after a command, with what the command's sender should know.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/CommandResult"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/runs/{run}/fork":
    post:
      summary: Start a new run from this one, under the server's files
      operationId: fork
      parameters:
      - in: path
        name: run
        description: The run's id, percent-encoded.
        required: true
        schema:
          description: The run's id, percent-encoded.
          type: string
          minLength: 1
        style: simple
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      requestBody:
        content:
          application/json:
            schema:
              description: The options of a fork.
              type: object
              properties:
                id:
                  description: The new run is `WORKFLOW:ID`.
                  type: string
                from:
                  description: This state and all after it run again.
                  type:
                  - string
                  - "null"
                patch:
                  description: A JSON merge patch for the input.
                  type:
                  - object
                  - "null"
                  additionalProperties: true
              additionalProperties: false
              required:
              - id
        required: true
      responses:
        "200":
          description: A run's line after a command, with what the command's sender should know.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/CommandResult"
        default:
          $ref: "#/components/responses/Problem"
  /v1/resolve:
    post:
      summary: Answer the requests that fit, in one page of the runs that a filter chooses
      description: >-
        It needs `dry_run` or `yes`. With an idempotency key, a page is safe to send
        again.
      operationId: resolveMany
      parameters:
      - in: query
        name: workflow
        schema:
          type: string
        style: form
      - in: query
        name: workflows
        description: Any of these workflows, with commas between.
        schema:
          description: Any of these workflows, with commas between.
          type: string
        style: form
      - in: query
        name: status
        description: |-
          Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
          input that never became a run.
        schema:
          description: |-
            Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
            input that never became a run.
          type: string
          enum:
          - running
          - waiting
          - succeeded
          - failed
          - cancelled
          - rejected
          - queued
        style: form
      - in: query
        name: state
        description: The state that the run is in, or ended in.
        schema:
          description: The state that the run is in, or ended in.
          type: string
        style: form
      - in: query
        name: error
        description: The code or the name of an error that the run ended with, or has escalated.
        schema:
          description: The code or the name of an error that the run ended with, or has escalated.
          type: string
        style: form
      - in: query
        name: waits_for
        description: What the run waits for, even if its other branches are still running.
        schema:
          description: What a run can wait for from outside.
          oneOf:
          - type: string
            enum:
            - signal
          - description: An escalation or an approval.
            type: string
            const: person
        style: form
      - in: query
        name: label
        description: |-
          Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
          `\,` and a backslash as `\\`.
        schema:
          description: |-
            Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
            `\,` and a backslash as `\\`.
          type: string
          pattern: ^[^=,\\]+=([^,\\]|\\.)*(,[^=,\\]+=([^,\\]|\\.)*)*$
        style: form
      - in: query
        name: since_ms
        description: The run started at or after this time.
        schema:
          description: The run started at or after this time.
          type: integer
          format: int64
        style: form
      - in: query
        name: until_ms
        description: The run started before this time.
        schema:
          description: The run started before this time.
          type: integer
          format: int64
        style: form
      - in: query
        name: after
        description: The `next` of the page before.
        schema:
          description: The `next` of the page before.
          type: string
        style: form
      - in: query
        name: limit
        description: The most runs that the page may cover.
        schema:
          description: The most runs that the page may cover.
          type: integer
          format: uint
          minimum: 1
        style: form
      - in: query
        name: order
        description: Which runs come first in a list, by the time that they started.
        schema:
          description: Which runs come first in a list, by the time that they started.
          type: string
          enum:
          - oldest
          - newest
          default: oldest
        style: form
      - in: query
        name: search
        description: Words that are all in a run's id or its input.
        schema:
          description: Words that are all in a run's id or its input.
          type: string
        style: form
      - in: query
        name: through
        description: The last run to take. Any that come after it in this order are left out.
        schema:
          description: The last run to take. Any that come after it in this order are left out.
          type: string
        style: form
      - in: query
        name: dry_run
        description: Lists the runs, and changes nothing. Give either this or `yes`.
        schema:
          description: Lists the runs, and changes nothing. Give either this or `yes`.
          type: boolean
          default: false
        style: form
      - in: query
        name: "yes"
        description: Carries the command out.
        schema:
          description: Carries the command out.
          type: boolean
          default: false
        style: form
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      - in: query
        name: key
        description: The same as the header `Idempotency-Key`.
        schema:
          description: The same as the header `Idempotency-Key`.
          type: string
        style: form
      - in: header
        name: Idempotency-Key
        description: >-
          However often it is sent with this key, a command counts once, and an input
          without an id is the same run.
        schema:
          description: >-
            However often it is sent with this key, a command counts once, and an input
            without an id is the same run.
          type: string
        style: simple
      requestBody:
        content:
          application/json:
            schema:
              description: The body of `resolve`.
              type: object
              properties:
                request:
                  description: The id of the request to answer. It is needed when several wait.
                  type:
                  - string
                  - "null"
                answer:
                  description: A person's answer to a request.
                  oneOf:
                  - type: string
                    enum:
                    - retry
                    - fail
                    - approve
                    - reject
                  - type: object
                    properties:
                      output: {}
                    required:
                    - output
                    additionalProperties: false
                  - description: Approves the call with this input in place of its own.
                    type: object
                    properties:
                      approve_with: {}
                    required:
                    - approve_with
                    additionalProperties: false
                reason:
                  description: Why this answer was given. It is kept in the run's history.
                  type:
                  - string
                  - "null"
              additionalProperties: false
              required:
              - answer
        required: true
      responses:
        "200":
          description: One page of a list.
          content:
            application/json:
              schema:
                description: One page of a list.
                type: object
                properties:
                  lines:
                    type: array
                    items:
                      $ref: "#/components/schemas/BulkLine"
                  next:
                    description: Pass this as `after` for the next page. It is null on the last.
                    type:
                    - string
                    - "null"
                required:
                - lines
                - next
        default:
          $ref: "#/components/responses/Problem"
  "/v1/signals/{name}":
    post:
      summary: Send a signal to one page of the live runs that a filter chooses
      description: >-
        It needs `dry_run` or `yes`. With an idempotency key, a page is safe to send
        again.
      operationId: signalMany
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
          minLength: 1
        style: simple
      - in: query
        name: workflow
        schema:
          type: string
        style: form
      - in: query
        name: workflows
        description: Any of these workflows, with commas between.
        schema:
          description: Any of these workflows, with commas between.
          type: string
        style: form
      - in: query
        name: status
        description: |-
          Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
          input that never became a run.
        schema:
          description: |-
            Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
            input that never became a run.
          type: string
          enum:
          - running
          - waiting
          - succeeded
          - failed
          - cancelled
          - rejected
          - queued
        style: form
      - in: query
        name: state
        description: The state that the run is in, or ended in.
        schema:
          description: The state that the run is in, or ended in.
          type: string
        style: form
      - in: query
        name: error
        description: The code or the name of an error that the run ended with, or has escalated.
        schema:
          description: The code or the name of an error that the run ended with, or has escalated.
          type: string
        style: form
      - in: query
        name: waits_for
        description: What the run waits for, even if its other branches are still running.
        schema:
          description: What a run can wait for from outside.
          oneOf:
          - type: string
            enum:
            - signal
          - description: An escalation or an approval.
            type: string
            const: person
        style: form
      - in: query
        name: label
        description: |-
          Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
          `\,` and a backslash as `\\`.
        schema:
          description: |-
            Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
            `\,` and a backslash as `\\`.
          type: string
          pattern: ^[^=,\\]+=([^,\\]|\\.)*(,[^=,\\]+=([^,\\]|\\.)*)*$
        style: form
      - in: query
        name: since_ms
        description: The run started at or after this time.
        schema:
          description: The run started at or after this time.
          type: integer
          format: int64
        style: form
      - in: query
        name: until_ms
        description: The run started before this time.
        schema:
          description: The run started before this time.
          type: integer
          format: int64
        style: form
      - in: query
        name: after
        description: The `next` of the page before.
        schema:
          description: The `next` of the page before.
          type: string
        style: form
      - in: query
        name: limit
        description: The most runs that the page may cover.
        schema:
          description: The most runs that the page may cover.
          type: integer
          format: uint
          minimum: 1
        style: form
      - in: query
        name: order
        description: Which runs come first in a list, by the time that they started.
        schema:
          description: Which runs come first in a list, by the time that they started.
          type: string
          enum:
          - oldest
          - newest
          default: oldest
        style: form
      - in: query
        name: search
        description: Words that are all in a run's id or its input.
        schema:
          description: Words that are all in a run's id or its input.
          type: string
        style: form
      - in: query
        name: through
        description: The last run to take. Any that come after it in this order are left out.
        schema:
          description: The last run to take. Any that come after it in this order are left out.
          type: string
        style: form
      - in: query
        name: dry_run
        description: Lists the runs, and changes nothing. Give either this or `yes`.
        schema:
          description: Lists the runs, and changes nothing. Give either this or `yes`.
          type: boolean
          default: false
        style: form
      - in: query
        name: "yes"
        description: Carries the command out.
        schema:
          description: Carries the command out.
          type: boolean
          default: false
        style: form
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      - in: query
        name: key
        description: The same as the header `Idempotency-Key`.
        schema:
          description: The same as the header `Idempotency-Key`.
          type: string
        style: form
      - in: header
        name: Idempotency-Key
        description: >-
          However often it is sent with this key, a command counts once, and an input
          without an id is the same run.
        schema:
          description: >-
            However often it is sent with this key, a command counts once, and an input
            without an id is the same run.
          type: string
        style: simple
      requestBody:
        content:
          application/json:
            schema: {}
      responses:
        "200":
          description: One page of a list.
          content:
            application/json:
              schema:
                description: One page of a list.
                type: object
                properties:
                  lines:
                    type: array
                    items:
                      $ref: "#/components/schemas/BulkLine"
                  next:
                    description: Pass this as `after` for the next page. It is null on the last.
                    type:
                    - string
                    - "null"
                required:
                - lines
                - next
        default:
          $ref: "#/components/responses/Problem"
  /v1/cancel:
    post:
      summary: Cancel one page of the live runs that a filter chooses
      description: It needs `dry_run` or `yes`.
      operationId: cancelMany
      parameters:
      - in: query
        name: workflow
        schema:
          type: string
        style: form
      - in: query
        name: workflows
        description: Any of these workflows, with commas between.
        schema:
          description: Any of these workflows, with commas between.
          type: string
        style: form
      - in: query
        name: status
        description: |-
          Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
          input that never became a run.
        schema:
          description: |-
            Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
            input that never became a run.
          type: string
          enum:
          - running
          - waiting
          - succeeded
          - failed
          - cancelled
          - rejected
          - queued
        style: form
      - in: query
        name: state
        description: The state that the run is in, or ended in.
        schema:
          description: The state that the run is in, or ended in.
          type: string
        style: form
      - in: query
        name: error
        description: The code or the name of an error that the run ended with, or has escalated.
        schema:
          description: The code or the name of an error that the run ended with, or has escalated.
          type: string
        style: form
      - in: query
        name: waits_for
        description: What the run waits for, even if its other branches are still running.
        schema:
          description: What a run can wait for from outside.
          oneOf:
          - type: string
            enum:
            - signal
          - description: An escalation or an approval.
            type: string
            const: person
        style: form
      - in: query
        name: label
        description: |-
          Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
          `\,` and a backslash as `\\`.
        schema:
          description: |-
            Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
            `\,` and a backslash as `\\`.
          type: string
          pattern: ^[^=,\\]+=([^,\\]|\\.)*(,[^=,\\]+=([^,\\]|\\.)*)*$
        style: form
      - in: query
        name: since_ms
        description: The run started at or after this time.
        schema:
          description: The run started at or after this time.
          type: integer
          format: int64
        style: form
      - in: query
        name: until_ms
        description: The run started before this time.
        schema:
          description: The run started before this time.
          type: integer
          format: int64
        style: form
      - in: query
        name: after
        description: The `next` of the page before.
        schema:
          description: The `next` of the page before.
          type: string
        style: form
      - in: query
        name: limit
        description: The most runs that the page may cover.
        schema:
          description: The most runs that the page may cover.
          type: integer
          format: uint
          minimum: 1
        style: form
      - in: query
        name: order
        description: Which runs come first in a list, by the time that they started.
        schema:
          description: Which runs come first in a list, by the time that they started.
          type: string
          enum:
          - oldest
          - newest
          default: oldest
        style: form
      - in: query
        name: search
        description: Words that are all in a run's id or its input.
        schema:
          description: Words that are all in a run's id or its input.
          type: string
        style: form
      - in: query
        name: through
        description: The last run to take. Any that come after it in this order are left out.
        schema:
          description: The last run to take. Any that come after it in this order are left out.
          type: string
        style: form
      - in: query
        name: dry_run
        description: Lists the runs, and changes nothing. Give either this or `yes`.
        schema:
          description: Lists the runs, and changes nothing. Give either this or `yes`.
          type: boolean
          default: false
        style: form
      - in: query
        name: "yes"
        description: Carries the command out.
        schema:
          description: Carries the command out.
          type: boolean
          default: false
        style: form
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      - in: query
        name: key
        description: The same as the header `Idempotency-Key`.
        schema:
          description: The same as the header `Idempotency-Key`.
          type: string
        style: form
      - in: header
        name: Idempotency-Key
        description: >-
          However often it is sent with this key, a command counts once, and an input
          without an id is the same run.
        schema:
          description: >-
            However often it is sent with this key, a command counts once, and an input
            without an id is the same run.
          type: string
        style: simple
      requestBody:
        content:
          application/json:
            schema:
              description: The body of `cancel`.
              type: object
              properties:
                reason:
                  description: Why the run is cancelled. It is kept in the run's history.
                  type:
                  - string
                  - "null"
              additionalProperties: false
      responses:
        "200":
          description: One page of a list.
          content:
            application/json:
              schema:
                description: One page of a list.
                type: object
                properties:
                  lines:
                    type: array
                    items:
                      $ref: "#/components/schemas/BulkLine"
                  next:
                    description: Pass this as `after` for the next page. It is null on the last.
                    type:
                    - string
                    - "null"
                required:
                - lines
                - next
        default:
          $ref: "#/components/responses/Problem"
  /v1/runs:
    get:
      summary: List runs, up to 500 a page
      operationId: runs
      parameters:
      - in: query
        name: workflow
        schema:
          type: string
        style: form
      - in: query
        name: workflows
        description: Any of these workflows, with commas between.
        schema:
          description: Any of these workflows, with commas between.
          type: string
        style: form
      - in: query
        name: status
        description: |-
          Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
          input that never became a run.
        schema:
          description: |-
            Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
            input that never became a run.
          type: string
          enum:
          - running
          - waiting
          - succeeded
          - failed
          - cancelled
          - rejected
          - queued
        style: form
      - in: query
        name: state
        description: The state that the run is in, or ended in.
        schema:
          description: The state that the run is in, or ended in.
          type: string
        style: form
      - in: query
        name: error
        description: The code or the name of an error that the run ended with, or has escalated.
        schema:
          description: The code or the name of an error that the run ended with, or has escalated.
          type: string
        style: form
      - in: query
        name: waits_for
        description: What the run waits for, even if its other branches are still running.
        schema:
          description: What a run can wait for from outside.
          oneOf:
          - type: string
            enum:
            - signal
          - description: An escalation or an approval.
            type: string
            const: person
        style: form
      - in: query
        name: label
        description: |-
          Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
          `\,` and a backslash as `\\`.
        schema:
          description: |-
            Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
            `\,` and a backslash as `\\`.
          type: string
          pattern: ^[^=,\\]+=([^,\\]|\\.)*(,[^=,\\]+=([^,\\]|\\.)*)*$
        style: form
      - in: query
        name: since_ms
        description: The run started at or after this time.
        schema:
          description: The run started at or after this time.
          type: integer
          format: int64
        style: form
      - in: query
        name: until_ms
        description: The run started before this time.
        schema:
          description: The run started before this time.
          type: integer
          format: int64
        style: form
      - in: query
        name: after
        description: The `next` of the page before.
        schema:
          description: The `next` of the page before.
          type: string
        style: form
      - in: query
        name: limit
        description: The most runs that the page may cover.
        schema:
          description: The most runs that the page may cover.
          type: integer
          format: uint
          minimum: 1
        style: form
      - in: query
        name: order
        description: Which runs come first in a list, by the time that they started.
        schema:
          description: Which runs come first in a list, by the time that they started.
          type: string
          enum:
          - oldest
          - newest
          default: oldest
        style: form
      - in: query
        name: search
        description: |-
          Words that are all in a run's id or its input, in any letter case. A page may then be short
          or empty, and still have a `next`.
        schema:
          description: |-
            Words that are all in a run's id or its input, in any letter case. A page may then be short
            or empty, and still have a `next`.
          type: string
        style: form
      - in: query
        name: brief
        description: Gives an `excerpt` of the input, in place of values that may be large.
        schema:
          description: Gives an `excerpt` of the input, in place of values that may be large.
          type: boolean
          default: false
        style: form
      - in: query
        name: partial
        description: >-
          On Kafka, lists the other runs while no node answers for some partitions, and
          names those.
        schema:
          description: >-
            On Kafka, lists the other runs while no node answers for some partitions, and
            names those.
          type: boolean
          default: false
        style: form
      responses:
        "200":
          description: One page of runs, which may lack those of some partitions.
          content:
            application/json:
              schema:
                description: One page of runs, which may lack those of some partitions.
                type: object
                properties:
                  lines:
                    type: array
                    items:
                      $ref: "#/components/schemas/Run"
                  next:
                    description: Pass this as `after` for the next page. It is null on the last.
                    type:
                    - string
                    - "null"
                  missing_partitions:
                    description: The partitions whose runs are left out, since no node answers for them.
                    type: array
                    items:
                      type: integer
                      format: uint16
                      minimum: 0
                      maximum: 65535
                required:
                - lines
                - next
        default:
          $ref: "#/components/responses/Problem"
  "/v1/runs/{run}":
    get:
      summary: One run, and what it waits for
      operationId: show
      parameters:
      - in: path
        name: run
        description: The run's id, percent-encoded.
        required: true
        schema:
          description: The run's id, percent-encoded.
          type: string
          minLength: 1
        style: simple
      responses:
        "200":
          description: A run's line, with its workflow, its state and its times.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Run"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/runs/{run}/events":
    get:
      summary: A run's history, up to 500 events a page
      operationId: events
      parameters:
      - in: path
        name: run
        description: The run's id, percent-encoded.
        required: true
        schema:
          description: The run's id, percent-encoded.
          type: string
          minLength: 1
        style: simple
      - in: query
        name: after
        description: The `seq` of the event to go on after.
        schema:
          description: The `seq` of the event to go on after.
          type: integer
          format: int64
        style: form
      - in: query
        name: limit
        description: The most events that the page may have.
        schema:
          description: The most events that the page may have.
          type: integer
          format: uint
          minimum: 1
        style: form
      responses:
        "200":
          description: One page of a list.
          content:
            application/json:
              schema:
                description: One page of a list.
                type: object
                properties:
                  lines:
                    type: array
                    items:
                      $ref: "#/components/schemas/EventView"
                  next:
                    description: Pass this as `after` for the next page. It is null on the last.
                    type:
                    - integer
                    - "null"
                    format: int64
                required:
                - lines
                - next
        default:
          $ref: "#/components/responses/Problem"
  "/v1/runs/{run}/stream":
    get:
      summary: One run's history, and then each new event
      description: >-
        Each message is an event, with its `seq` as the id. The stream closes with
        `end` once the run has ended, or with `failure`.
      operationId: streamEvents
      parameters:
      - in: path
        name: run
        description: The run's id, percent-encoded.
        required: true
        schema:
          description: The run's id, percent-encoded.
          type: string
          minLength: 1
        style: simple
      - in: query
        name: after
        description: The `seq` of the event to go on after.
        schema:
          description: The `seq` of the event to go on after.
          type: integer
          format: int64
        style: form
      - in: query
        name: deltas
        description: Also send the text that agents are writing, as `delta` messages.
        schema:
          description: Also send the text that agents are writing, as `delta` messages.
          type: boolean
          default: false
        style: form
      - in: header
        name: Last-Event-ID
        description: The same as `after`.
        schema:
          description: The same as `after`.
          type: string
        style: simple
      responses:
        "200":
          description: Server-sent events
          content:
            text/event-stream:
              schema:
                type: string
        default:
          $ref: "#/components/responses/Problem"
  "/v1/runs/{run}/events/{seq}":
    get:
      summary: The run as it stood after an event, as `show --at`
      operationId: showAt
      parameters:
      - in: path
        name: run
        description: The run's id, percent-encoded.
        required: true
        schema:
          description: The run's id, percent-encoded.
          type: string
          minLength: 1
        style: simple
      - in: path
        name: seq
        required: true
        schema:
          type: integer
          format: int64
          minimum: 1
        style: simple
      responses:
        "200":
          description: A run as it stood after one event.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/RunAtEvent"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/runs/{run}/steps/{state}":
    get:
      summary: The latest 100 visits to a state in full, as `show --step`
      operationId: showStep
      parameters:
      - in: path
        name: run
        description: The run's id, percent-encoded.
        required: true
        schema:
          description: The run's id, percent-encoded.
          type: string
          minLength: 1
        style: simple
      - in: path
        name: state
        required: true
        schema:
          type: string
          minLength: 1
        style: simple
      - in: query
        name: visit
        description: Shows only this visit, counting from 1.
        schema:
          description: Shows only this visit, counting from 1.
          type: integer
          format: uint32
          minimum: 1
        style: form
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: array
                items:
                  $ref: "#/components/schemas/Visit"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/runs/{run}/diff/{other}":
    get:
      summary: Where two runs differ, in up to 1,000 places
      operationId: diff
      parameters:
      - in: path
        name: run
        description: The run's id, percent-encoded.
        required: true
        schema:
          description: The run's id, percent-encoded.
          type: string
          minLength: 1
        style: simple
      - in: path
        name: other
        description: The id of the run to compare with.
        required: true
        schema:
          description: The id of the run to compare with.
          type: string
          minLength: 1
        style: simple
      responses:
        "200":
          description: The differences between two runs.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Diff"
        default:
          $ref: "#/components/responses/Problem"
  /v1/replay:
    post:
      summary: Decide recorded runs again under the server's files, calling nothing
      description: A page has a line for each of up to 4,096 runs.
      operationId: replay
      parameters:
      - in: query
        name: run
        description: Takes this run alone, whatever the filter says.
        schema:
          description: Takes this run alone, whatever the filter says.
          type: string
        style: form
      - in: query
        name: workflow
        schema:
          type: string
        style: form
      - in: query
        name: workflows
        description: Any of these workflows, with commas between.
        schema:
          description: Any of these workflows, with commas between.
          type: string
        style: form
      - in: query
        name: status
        description: |-
          Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
          input that never became a run.
        schema:
          description: |-
            Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
            input that never became a run.
          type: string
          enum:
          - running
          - waiting
          - succeeded
          - failed
          - cancelled
          - rejected
          - queued
        style: form
      - in: query
        name: state
        description: The state that the run is in, or ended in.
        schema:
          description: The state that the run is in, or ended in.
          type: string
        style: form
      - in: query
        name: error
        description: The code or the name of an error that the run ended with, or has escalated.
        schema:
          description: The code or the name of an error that the run ended with, or has escalated.
          type: string
        style: form
      - in: query
        name: waits_for
        description: What the run waits for, even if its other branches are still running.
        schema:
          description: What a run can wait for from outside.
          oneOf:
          - type: string
            enum:
            - signal
          - description: An escalation or an approval.
            type: string
            const: person
        style: form
      - in: query
        name: label
        description: |-
          Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
          `\,` and a backslash as `\\`.
        schema:
          description: |-
            Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
            `\,` and a backslash as `\\`.
          type: string
          pattern: ^[^=,\\]+=([^,\\]|\\.)*(,[^=,\\]+=([^,\\]|\\.)*)*$
        style: form
      - in: query
        name: since_ms
        description: The run started at or after this time.
        schema:
          description: The run started at or after this time.
          type: integer
          format: int64
        style: form
      - in: query
        name: until_ms
        description: The run started before this time.
        schema:
          description: The run started before this time.
          type: integer
          format: int64
        style: form
      - in: query
        name: after
        description: The `next` of the page before.
        schema:
          description: The `next` of the page before.
          type: string
        style: form
      - in: query
        name: limit
        description: The most runs that the page may cover.
        schema:
          description: The most runs that the page may cover.
          type: integer
          format: uint
          minimum: 1
        style: form
      - in: query
        name: order
        description: Which runs come first in a list, by the time that they started.
        schema:
          description: Which runs come first in a list, by the time that they started.
          type: string
          enum:
          - oldest
          - newest
          default: oldest
        style: form
      responses:
        "200":
          description: The lines that one page of runs gave.
          content:
            application/json:
              schema:
                description: The lines that one page of runs gave.
                type: object
                properties:
                  lines:
                    type: array
                    items:
                      $ref: "#/components/schemas/ReplayResult"
                  runs:
                    description: How many runs the page covers.
                    type: integer
                    format: uint
                    minimum: 0
                  passed_over:
                    description: The reason for each run whose history could not be read.
                    type: array
                    items:
                      type: string
                  next:
                    description: Pass this as `after` for the next page. It is null on the last.
                    type:
                    - string
                    - "null"
                required:
                - lines
                - runs
                - passed_over
                - next
        default:
          $ref: "#/components/responses/Problem"
  /v1/export:
    get:
      summary: Finished steps, or models' conversations
      description: A page has the lines of up to 4,096 runs.
      operationId: export
      parameters:
      - in: query
        name: conversations
        description: Exports models' conversations in place of steps.
        schema:
          description: Exports models' conversations in place of steps.
          type: boolean
          default: false
        style: form
      - in: query
        name: agent
        description: Exports only the calls of this agent.
        schema:
          description: Exports only the calls of this agent.
          type: string
        style: form
      - in: query
        name: run
        description: Takes this run alone, whatever the filter says.
        schema:
          description: Takes this run alone, whatever the filter says.
          type: string
        style: form
      - in: query
        name: workflow
        schema:
          type: string
        style: form
      - in: query
        name: workflows
        description: Any of these workflows, with commas between.
        schema:
          description: Any of these workflows, with commas between.
          type: string
        style: form
      - in: query
        name: status
        description: |-
          Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
          input that never became a run.
        schema:
          description: |-
            Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
            input that never became a run.
          type: string
          enum:
          - running
          - waiting
          - succeeded
          - failed
          - cancelled
          - rejected
          - queued
        style: form
      - in: query
        name: state
        description: The state that the run is in, or ended in.
        schema:
          description: The state that the run is in, or ended in.
          type: string
        style: form
      - in: query
        name: error
        description: The code or the name of an error that the run ended with, or has escalated.
        schema:
          description: The code or the name of an error that the run ended with, or has escalated.
          type: string
        style: form
      - in: query
        name: waits_for
        description: What the run waits for, even if its other branches are still running.
        schema:
          description: What a run can wait for from outside.
          oneOf:
          - type: string
            enum:
            - signal
          - description: An escalation or an approval.
            type: string
            const: person
        style: form
      - in: query
        name: label
        description: |-
          Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
          `\,` and a backslash as `\\`.
        schema:
          description: |-
            Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
            `\,` and a backslash as `\\`.
          type: string
          pattern: ^[^=,\\]+=([^,\\]|\\.)*(,[^=,\\]+=([^,\\]|\\.)*)*$
        style: form
      - in: query
        name: since_ms
        description: The run started at or after this time.
        schema:
          description: The run started at or after this time.
          type: integer
          format: int64
        style: form
      - in: query
        name: until_ms
        description: The run started before this time.
        schema:
          description: The run started before this time.
          type: integer
          format: int64
        style: form
      - in: query
        name: after
        description: The `next` of the page before.
        schema:
          description: The `next` of the page before.
          type: string
        style: form
      - in: query
        name: limit
        description: The most runs that the page may cover.
        schema:
          description: The most runs that the page may cover.
          type: integer
          format: uint
          minimum: 1
        style: form
      - in: query
        name: order
        description: Which runs come first in a list, by the time that they started.
        schema:
          description: Which runs come first in a list, by the time that they started.
          type: string
          enum:
          - oldest
          - newest
          default: oldest
        style: form
      responses:
        "200":
          description: The lines that one page of runs gave.
          content:
            application/json:
              schema:
                description: The lines that one page of runs gave.
                type: object
                properties:
                  lines:
                    type: array
                    items: {}
                  runs:
                    description: How many runs the page covers.
                    type: integer
                    format: uint
                    minimum: 0
                  passed_over:
                    description: The reason for each run whose history could not be read.
                    type: array
                    items:
                      type: string
                  next:
                    description: Pass this as `after` for the next page. It is null on the last.
                    type:
                    - string
                    - "null"
                required:
                - lines
                - runs
                - passed_over
                - next
        default:
          $ref: "#/components/responses/Problem"
  /v1/redo/preview:
    get:
      summary: >-
        List the runs that a redo would fork, with its calls and their cost, calling
        nothing
      description: A page covers up to 4,096 runs.
      operationId: previewRedo
      parameters:
      - in: query
        name: workflow
        schema:
          type: string
        style: form
      - in: query
        name: workflows
        description: Any of these workflows, with commas between.
        schema:
          description: Any of these workflows, with commas between.
          type: string
        style: form
      - in: query
        name: status
        description: |-
          Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
          input that never became a run.
        schema:
          description: |-
            Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
            input that never became a run.
          type: string
          enum:
          - running
          - waiting
          - succeeded
          - failed
          - cancelled
          - rejected
          - queued
        style: form
      - in: query
        name: state
        description: The state that the run is in, or ended in.
        schema:
          description: The state that the run is in, or ended in.
          type: string
        style: form
      - in: query
        name: error
        description: The code or the name of an error that the run ended with, or has escalated.
        schema:
          description: The code or the name of an error that the run ended with, or has escalated.
          type: string
        style: form
      - in: query
        name: waits_for
        description: What the run waits for, even if its other branches are still running.
        schema:
          description: What a run can wait for from outside.
          oneOf:
          - type: string
            enum:
            - signal
          - description: An escalation or an approval.
            type: string
            const: person
        style: form
      - in: query
        name: label
        description: |-
          Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
          `\,` and a backslash as `\\`.
        schema:
          description: |-
            Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
            `\,` and a backslash as `\\`.
          type: string
          pattern: ^[^=,\\]+=([^,\\]|\\.)*(,[^=,\\]+=([^,\\]|\\.)*)*$
        style: form
      - in: query
        name: since_ms
        description: The run started at or after this time.
        schema:
          description: The run started at or after this time.
          type: integer
          format: int64
        style: form
      - in: query
        name: until_ms
        description: The run started before this time.
        schema:
          description: The run started before this time.
          type: integer
          format: int64
        style: form
      - in: query
        name: agent
        description: Takes the runs that called this agent, and makes its calls again.
        schema:
          description: Takes the runs that called this agent, and makes its calls again.
          type: string
        style: form
      - in: query
        name: from
        description: >-
          Takes the runs that were in this state, and makes every call from there on
          again.
        schema:
          description: >-
            Takes the runs that were in this state, and makes every call from there on
            again.
          type: string
        style: form
      - in: query
        name: search
        description: Words that are all in a run's id or its input.
        schema:
          description: Words that are all in a run's id or its input.
          type: string
        style: form
      - in: query
        name: after
        description: The `next` of the page before.
        schema:
          description: The `next` of the page before.
          type: string
        style: form
      - in: query
        name: limit
        description: The most runs that the page may cover.
        schema:
          description: The most runs that the page may cover.
          type: integer
          format: uint
          minimum: 1
        style: form
      - in: query
        name: order
        description: Which runs come first in a list, by the time that they started.
        schema:
          description: Which runs come first in a list, by the time that they started.
          type: string
          enum:
          - oldest
          - newest
          default: oldest
        style: form
      responses:
        "200":
          description: The lines that one page of runs gave.
          content:
            application/json:
              schema:
                description: The lines that one page of runs gave.
                type: object
                properties:
                  lines:
                    type: array
                    items:
                      $ref: "#/components/schemas/RedoPreview"
                  runs:
                    description: How many runs the page covers.
                    type: integer
                    format: uint
                    minimum: 0
                  passed_over:
                    description: The reason for each run whose history could not be read.
                    type: array
                    items:
                      type: string
                  next:
                    description: Pass this as `after` for the next page. It is null on the last.
                    type:
                    - string
                    - "null"
                required:
                - lines
                - runs
                - passed_over
                - next
        default:
          $ref: "#/components/responses/Problem"
  /v1/redo/jobs:
    get:
      summary: The redo jobs, newest first
      operationId: redoJobs
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: array
                items:
                  $ref: "#/components/schemas/RedoJob"
        default:
          $ref: "#/components/responses/Problem"
    post:
      summary: Start a job that forks each of those runs under the server's files
      description: >-
        An unfinished job with the same options is resumed in its place. The job's runs
        have the label `belay.redo`, with its id as the value.
      operationId: redo
      parameters:
      - in: query
        name: workflow
        schema:
          type: string
        style: form
      - in: query
        name: workflows
        description: Any of these workflows, with commas between.
        schema:
          description: Any of these workflows, with commas between.
          type: string
        style: form
      - in: query
        name: status
        description: |-
          Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
          input that never became a run.
        schema:
          description: |-
            Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
            input that never became a run.
          type: string
          enum:
          - running
          - waiting
          - succeeded
          - failed
          - cancelled
          - rejected
          - queued
        style: form
      - in: query
        name: state
        description: The state that the run is in, or ended in.
        schema:
          description: The state that the run is in, or ended in.
          type: string
        style: form
      - in: query
        name: error
        description: The code or the name of an error that the run ended with, or has escalated.
        schema:
          description: The code or the name of an error that the run ended with, or has escalated.
          type: string
        style: form
      - in: query
        name: waits_for
        description: What the run waits for, even if its other branches are still running.
        schema:
          description: What a run can wait for from outside.
          oneOf:
          - type: string
            enum:
            - signal
          - description: An escalation or an approval.
            type: string
            const: person
        style: form
      - in: query
        name: label
        description: |-
          Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
          `\,` and a backslash as `\\`.
        schema:
          description: |-
            Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
            `\,` and a backslash as `\\`.
          type: string
          pattern: ^[^=,\\]+=([^,\\]|\\.)*(,[^=,\\]+=([^,\\]|\\.)*)*$
        style: form
      - in: query
        name: since_ms
        description: The run started at or after this time.
        schema:
          description: The run started at or after this time.
          type: integer
          format: int64
        style: form
      - in: query
        name: until_ms
        description: The run started before this time.
        schema:
          description: The run started before this time.
          type: integer
          format: int64
        style: form
      - in: query
        name: agent
        description: Takes the runs that called this agent, and makes its calls again.
        schema:
          description: Takes the runs that called this agent, and makes its calls again.
          type: string
        style: form
      - in: query
        name: from
        description: >-
          Takes the runs that were in this state, and makes every call from there on
          again.
        schema:
          description: >-
            Takes the runs that were in this state, and makes every call from there on
            again.
          type: string
        style: form
      - in: query
        name: search
        description: Words that are all in a run's id or its input.
        schema:
          description: Words that are all in a run's id or its input.
          type: string
        style: form
      - in: query
        name: after
        description: The `next` of the page before.
        schema:
          description: The `next` of the page before.
          type: string
        style: form
      - in: query
        name: limit
        description: The most runs that the page may cover.
        schema:
          description: The most runs that the page may cover.
          type: integer
          format: uint
          minimum: 1
        style: form
      - in: query
        name: order
        description: Which runs come first in a list, by the time that they started.
        schema:
          description: Which runs come first in a list, by the time that they started.
          type: string
          enum:
          - oldest
          - newest
          default: oldest
        style: form
      - in: query
        name: times
        description: >-
          Stands for `since_ms` and `until_ms` when the options are compared with an
          unfinished job's.
        schema:
          description: >-
            Stands for `since_ms` and `until_ms` when the options are compared with an
            unfinished job's.
          type: string
        style: form
      - in: query
        name: key
        description: The same as the header `Idempotency-Key`.
        schema:
          description: The same as the header `Idempotency-Key`.
          type: string
        style: form
      - in: header
        name: Idempotency-Key
        description: >-
          However often it is sent with this key, a command counts once, and an input
          without an id is the same run.
        schema:
          description: >-
            However often it is sent with this key, a command counts once, and an input
            without an id is the same run.
          type: string
        style: simple
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      responses:
        "200":
          description: A job after a command to it.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/RedoResult"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/redo/jobs/{job}":
    get:
      summary: One redo job, with its progress
      operationId: redoJob
      parameters:
      - in: path
        name: job
        required: true
        schema:
          type: string
          minLength: 1
        style: simple
      responses:
        "200":
          description: A job that forks the runs of a selection, a batch at a time.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/RedoJob"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/redo/jobs/{job}/stop":
    post:
      summary: Have a job fork no more runs
      description: The runs that it has started go on.
      operationId: stopRedo
      parameters:
      - in: path
        name: job
        required: true
        schema:
          type: string
          minLength: 1
        style: simple
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      responses:
        "200":
          description: A job after a command to it.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/RedoResult"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/redo/jobs/{job}/resume":
    post:
      summary: Let a job go on from where it stopped, under the server's files
      operationId: resumeRedo
      parameters:
      - in: path
        name: job
        required: true
        schema:
          type: string
          minLength: 1
        style: simple
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      responses:
        "200":
          description: A job after a command to it.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/RedoResult"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/workflows/{workflow}":
    get:
      summary: One workflow
      operationId: workflow
      parameters:
      - in: path
        name: workflow
        required: true
        schema:
          type: string
          minLength: 1
        style: simple
      responses:
        "200":
          description: What a form or a reader of files needs to know about a workflow.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Workflow"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/workflows/{workflow}/pause":
    post:
      summary: Hold a workflow's new runs
      description: They are accepted, and have the status `queued`. Runs that have begun go on.
      operationId: pauseWorkflow
      parameters:
      - in: path
        name: workflow
        required: true
        schema:
          type: string
          minLength: 1
        style: simple
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      requestBody:
        content:
          application/json:
            schema:
              description: The body of `pause` and `resume`.
              type: object
              properties:
                reason:
                  description: Why. It is shown in the list of pauses.
                  type:
                  - string
                  - "null"
              additionalProperties: false
      responses:
        "200":
          description: A pause or a resumption that is durable.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/PauseResult"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/workflows/{workflow}/resume":
    post:
      summary: Let a paused workflow's runs begin
      operationId: resumeWorkflow
      parameters:
      - in: path
        name: workflow
        required: true
        schema:
          type: string
          minLength: 1
        style: simple
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      requestBody:
        content:
          application/json:
            schema:
              description: The body of `pause` and `resume`.
              type: object
              properties:
                reason:
                  description: Why. It is shown in the list of pauses.
                  type:
                  - string
                  - "null"
              additionalProperties: false
      responses:
        "200":
          description: A pause or a resumption that is durable.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/PauseResult"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/agents/{agent}/pause":
    post:
      summary: Hold an agent's new calls
      description: Waiting uses no retry and no timeout. Calls that workers already have go on.
      operationId: pauseAgent
      parameters:
      - in: path
        name: agent
        required: true
        schema:
          type: string
          minLength: 1
        style: simple
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      requestBody:
        content:
          application/json:
            schema:
              description: The body of `pause` and `resume`.
              type: object
              properties:
                reason:
                  description: Why. It is shown in the list of pauses.
                  type:
                  - string
                  - "null"
              additionalProperties: false
      responses:
        "200":
          description: A pause or a resumption that is durable.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/PauseResult"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/agents/{agent}/resume":
    post:
      summary: Let a paused agent's calls go
      operationId: resumeAgent
      parameters:
      - in: path
        name: agent
        required: true
        schema:
          type: string
          minLength: 1
        style: simple
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      requestBody:
        content:
          application/json:
            schema:
              description: The body of `pause` and `resume`.
              type: object
              properties:
                reason:
                  description: Why. It is shown in the list of pauses.
                  type:
                  - string
                  - "null"
              additionalProperties: false
      responses:
        "200":
          description: A pause or a resumption that is durable.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/PauseResult"
        default:
          $ref: "#/components/responses/Problem"
  /v1/pace:
    get:
      summary: The pauses, the rate limits and the depth of each queue
      operationId: pace
      responses:
        "200":
          description: The pauses, rate limits and queues of the whole log.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Pace"
        default:
          $ref: "#/components/responses/Problem"
  /v1/erasures:
    get:
      summary: Who has erased a subject and when, latest first
      operationId: erasures
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: array
                items:
                  $ref: "#/components/schemas/Erasure"
        default:
          $ref: "#/components/responses/Problem"
    post:
      summary: Erase all that is kept of a subject, for good
      description: >-
        Its live runs are cancelled first. The answer comes once the erasure is `done`,
        is held up, or has taken 90 s. It goes on by itself in each case.
      operationId: erase
      parameters:
      - in: query
        name: wait
        description: Answer once the run is at rest, and not as soon as the command is durable.
        schema:
          description: Answer once the run is at rest, and not as soon as the command is durable.
          type: boolean
          default: false
        style: form
      - in: query
        name: by
        description: Who decided. The history has the token's name before it.
        schema:
          description: Who decided. The history has the token's name before it.
          type: string
        style: form
      requestBody:
        content:
          application/json:
            schema:
              description: Names a subject.
              type: object
              properties:
                subject:
                  description: The value that a workflow's `subject` gave, as text.
                  type: string
                  minLength: 1
              additionalProperties: false
              required:
              - subject
        required: true
      responses:
        "200":
          description: An erasure, and how far it has come.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Erasure"
        default:
          $ref: "#/components/responses/Problem"
  /v1/erasures/preview:
    post:
      summary: The runs that erasing a subject would cut to summaries, up to 500 a page
      operationId: previewErasure
      parameters:
      - in: query
        name: after
        description: The `next` of the page before.
        schema:
          description: The `next` of the page before.
          type: string
        style: form
      - in: query
        name: limit
        description: The most runs that the page may cover.
        schema:
          description: The most runs that the page may cover.
          type: integer
          format: uint
          minimum: 1
        style: form
      - in: query
        name: order
        description: Which runs come first in a list, by the time that they started.
        schema:
          description: Which runs come first in a list, by the time that they started.
          type: string
          enum:
          - oldest
          - newest
          default: oldest
        style: form
      requestBody:
        content:
          application/json:
            schema:
              description: Names a subject.
              type: object
              properties:
                subject:
                  description: The value that a workflow's `subject` gave, as text.
                  type: string
                  minLength: 1
              additionalProperties: false
              required:
              - subject
        required: true
      responses:
        "200":
          description: One page of a list.
          content:
            application/json:
              schema:
                description: One page of a list.
                type: object
                properties:
                  lines:
                    type: array
                    items:
                      $ref: "#/components/schemas/Run"
                  next:
                    description: Pass this as `after` for the next page. It is null on the last.
                    type:
                    - string
                    - "null"
                required:
                - lines
                - next
        default:
          $ref: "#/components/responses/Problem"
  /v1/node:
    get:
      summary: This process, and its log
      operationId: node
      responses:
        "200":
          description: What a command needs to know of a process before it goes through it.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/ProcessInfo"
        default:
          $ref: "#/components/responses/Problem"
  /v1/reload:
    post:
      summary: With the embedded log, read the project's files again now
      operationId: reload
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: "null"
        default:
          $ref: "#/components/responses/Problem"
  /v1/verify:
    post:
      summary: Rebuild every run from the log, and compare it with this node's store
      operationId: verify
      responses:
        "200":
          description: What a verification checked, and what it found.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Audit"
        default:
          $ref: "#/components/responses/Problem"
  /v1/archive:
    post:
      summary: Move old runs now, as the retention policy says
      operationId: archive
      responses:
        "200":
          description: What one pass of the retention policy did.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/RetentionReport"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/runs/{run}/story":
    get:
      summary: A whole run, with its steps as a tree and the answers that each request takes
      description: >-
        It keeps the latest 400 steps of each level, and counts the others in
        `left_out`. A value over 512 KiB, or past 8 MiB in all, is null and is named in
        `too_large`.
      operationId: story
      parameters:
      - in: path
        name: run
        description: The run's id, percent-encoded.
        required: true
        schema:
          description: The run's id, percent-encoded.
          type: string
          minLength: 1
        style: simple
      - in: query
        name: at
        description: Shows the run as it stood after the event with this `seq`.
        schema:
          description: Shows the run as it stood after the event with this `seq`.
          type: integer
          format: int64
          minimum: 1
        style: form
      responses:
        "200":
          description: "A run at one moment: its line, its input, its open requests and its steps as a tree."
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Story"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/runs/{run}/not-undone":
    get:
      summary: The side effects of a run that have not been undone, oldest first
      operationId: notUndone
      parameters:
      - in: path
        name: run
        description: The run's id, percent-encoded.
        required: true
        schema:
          description: The run's id, percent-encoded.
          type: string
          minLength: 1
        style: simple
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: array
                items:
                  $ref: "#/components/schemas/RemainingEffect"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/runs/{run}/effects":
    get:
      summary: What is undone, what will be and what will not
      description: >-
        With `cancel` or `answer`, it tells what that command would lead to, and
        changes nothing.
      operationId: effects
      parameters:
      - in: path
        name: run
        description: The run's id, percent-encoded.
        required: true
        schema:
          description: The run's id, percent-encoded.
          type: string
          minLength: 1
        style: simple
      - in: query
        name: cancel
        description: Assumes that the run is cancelled now.
        schema:
          description: Assumes that the run is cancelled now.
          type: boolean
          default: false
        style: form
      - in: query
        name: answer
        description: Assumes this answer to a request.
        schema:
          description: Assumes this answer to a request.
          type: string
          enum:
          - retry
          - output
          - fail
          - approve
          - reject
        style: form
      - in: query
        name: request
        description: The request that is answered, if several are open.
        schema:
          description: The request that is answered, if several are open.
          type: string
        style: form
      responses:
        "200":
          description: What becomes of a run's side effects. Each list has the oldest first.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/EffectForecast"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/runs/{run}/threads/{seq}":
    get:
      summary: The thread of the `agent` step with this `seq`, as the thread is now
      operationId: thread
      parameters:
      - in: path
        name: run
        description: The run's id, percent-encoded.
        required: true
        schema:
          description: The run's id, percent-encoded.
          type: string
          minLength: 1
        style: simple
      - in: path
        name: seq
        required: true
        schema:
          type: integer
          format: int64
          minimum: 1
        style: simple
      responses:
        "200":
          description: A thread, with its runs and its conversation.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Thread"
        default:
          $ref: "#/components/responses/Problem"
  /v1/threads:
    get:
      summary: The threads that have a conversation, latest first, up to 50 a page
      operationId: threads
      parameters:
      - in: query
        name: name
        description: Lists only the thread with exactly this name. A sensitive name is never found.
        schema:
          description: Lists only the thread with exactly this name. A sensitive name is never found.
          type: string
        style: form
      - in: query
        name: after
        description: The `next` of the page before.
        schema:
          description: The `next` of the page before.
          type: integer
          format: uint
          minimum: 0
        style: form
      responses:
        "200":
          description: One page of a list.
          content:
            application/json:
              schema:
                description: One page of a list.
                type: object
                properties:
                  lines:
                    type: array
                    items:
                      $ref: "#/components/schemas/ThreadLine"
                  next:
                    description: Pass this as `after` for the next page. It is null on the last.
                    type:
                    - integer
                    - "null"
                    format: uint
                    minimum: 0
                required:
                - lines
                - next
        default:
          $ref: "#/components/responses/Problem"
  "/v1/runs/{run}/graph":
    get:
      summary: The workflow as it was when the run started
      operationId: runGraph
      parameters:
      - in: path
        name: run
        description: The run's id, percent-encoded.
        required: true
        schema:
          description: The run's id, percent-encoded.
          type: string
          minLength: 1
        style: simple
      responses:
        "200":
          description: A graph's nodes and edges with their coordinates.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Drawing"
        default:
          $ref: "#/components/responses/Problem"
  /v1/queues:
    get:
      summary: The runs that wait, counted by state and cause
      description: Counting stops at 10,000 runs in a group.
      operationId: queues
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: array
                items:
                  $ref: "#/components/schemas/Queue"
        default:
          $ref: "#/components/responses/Problem"
  /v1/stream:
    get:
      summary: Changes to all runs, from now on
      description: >-
        A `change` event has `run_id`, `status`, `state`, `seq` and `updated_at_ms`. A
        run that moves several times in 100 ms is reported once. After a `missed` event
        or a new connection, read the runs again.
      operationId: streamChanges
      responses:
        "200":
          description: Server-sent events
          content:
            text/event-stream:
              schema:
                type: string
        default:
          $ref: "#/components/responses/Problem"
  /v1/workflows:
    get:
      summary: The project's workflows
      operationId: workflows
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: array
                items:
                  $ref: "#/components/schemas/Workflow"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/workflows/{workflow}/graph":
    get:
      summary: Draw a workflow
      description: In a graph of over 400 edges, the JSON has no `points`.
      operationId: graph
      parameters:
      - in: path
        name: workflow
        required: true
        schema:
          type: string
          minLength: 1
        style: simple
      - in: query
        name: format
        description: Without a format, the graph is JSON.
        schema:
          description: Without a format, the graph is JSON.
          type: string
          enum:
          - dot
          - mermaid
          - svg
        style: form
      responses:
        "200":
          description: The graph
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Drawing"
            text/plain:
              schema:
                type: string
            image/svg+xml:
              schema:
                type: string
        default:
          $ref: "#/components/responses/Problem"
  /v1/agents:
    get:
      summary: The project's agents, with their contracts and health
      operationId: agents
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: array
                items:
                  $ref: "#/components/schemas/Agent"
        default:
          $ref: "#/components/responses/Problem"
  /v1/triggers:
    get:
      summary: The project's topic triggers and schedules, with how far each has come
      operationId: triggers
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: array
                items:
                  $ref: "#/components/schemas/Trigger"
        default:
          $ref: "#/components/responses/Problem"
  /v1/check:
    post:
      summary: Find the mistakes in the server's files
      operationId: check
      responses:
        "200":
          description: The mistakes in the project's files, if there are any.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/CheckReport"
        default:
          $ref: "#/components/responses/Problem"
  /v1/test:
    post:
      summary: Run the workflows' own test cases, with mocked agents
      operationId: test
      responses:
        "200":
          description: >-
            The results of a project's test cases, and the transitions that they do not
            cover.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Suite"
        default:
          $ref: "#/components/responses/Problem"
  /v1/nodes:
    get:
      summary: The nodes that are up, oldest first, each with the version of its project
      operationId: nodes
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: array
                items:
                  $ref: "#/components/schemas/NodeInfo"
        default:
          $ref: "#/components/responses/Problem"
  /v1/caller:
    get:
      summary: Whose token this is
      operationId: caller
      responses:
        "200":
          description: Who holds the request's token.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Caller"
        default:
          $ref: "#/components/responses/Problem"
  /openapi.json:
    get:
      summary: This document
      operationId: openapi
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: object
                additionalProperties: true
        default:
          $ref: "#/components/responses/Problem"
  /v1/workers:
    post:
      summary: Connect one process of a remote agent
      description: >-
        The other routes of workers answer 410 once the connection has ended, and 421
        if another node has it.
      operationId: connectWorker
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                agent:
                  description: The contract that the process serves.
                  type: string
              required:
              - agent
        required: true
      responses:
        "200":
          description: A new connection of a remote process.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/WorkerConnection"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/workers/{connection}/input":
    post:
      summary: Renew the lease, and wait up to a second for the process's standard input
      operationId: workerInput
      parameters:
      - in: path
        name: connection
        description: The connection's `id`.
        required: true
        schema:
          description: The connection's `id`.
          type: string
          minLength: 1
        style: simple
      - in: query
        name: offset
        description: How many bytes of the stream come before this piece.
        required: true
        schema:
          description: How many bytes of the stream come before this piece.
          type: integer
          format: uint64
          minimum: 0
        style: form
      - in: query
        name: draining
        description: Send no more calls, and end the connection after the last.
        schema:
          description: Send no more calls, and end the connection after the last.
          type: boolean
          default: false
        style: form
      responses:
        "200":
          description: The next bytes, which may be none
          content:
            application/octet-stream:
              schema:
                type: string
        default:
          $ref: "#/components/responses/Problem"
  "/v1/workers/{connection}/output":
    post:
      summary: Send up to 1 MiB of what the process has printed
      description: Each line of its standard error has `2>` before it.
      operationId: workerOutput
      parameters:
      - in: path
        name: connection
        description: The connection's `id`.
        required: true
        schema:
          description: The connection's `id`.
          type: string
          minLength: 1
        style: simple
      - in: query
        name: offset
        description: How many bytes of the stream come before this piece.
        required: true
        schema:
          description: How many bytes of the stream come before this piece.
          type: integer
          format: uint64
          minimum: 0
        style: form
      requestBody:
        content:
          application/octet-stream:
            schema:
              type: string
        required: true
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: "null"
        default:
          $ref: "#/components/responses/Problem"
  "/v1/workers/{connection}/exit":
    post:
      summary: Report that the process is gone
      operationId: workerExit
      parameters:
      - in: path
        name: connection
        description: The connection's `id`.
        required: true
        schema:
          description: The connection's `id`.
          type: string
          minLength: 1
        style: simple
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                crash:
                  description: >-
                    How the process ended, as in `exited with status 1`. It is null if the worker
                    ended it.
                  type:
                  - string
                  - "null"
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: "null"
        default:
          $ref: "#/components/responses/Problem"
  /metrics:
    get:
      summary: Metrics for Prometheus
      operationId: metrics
      responses:
        "200":
          description: Text
          content:
            text/plain:
              schema:
                type: string
        default:
          $ref: "#/components/responses/Problem"
  /healthz:
    get:
      summary: The process is up
      operationId: health
      responses:
        "200":
          description: Text
          content:
            text/plain:
              schema:
                type: string
        default:
          $ref: "#/components/responses/Problem"
      security: []
  /readyz:
    get:
      summary: The node has caught up with the log, and can work
      operationId: readiness
      responses:
        "200":
          description: Text
          content:
            text/plain:
              schema:
                type: string
        default:
          $ref: "#/components/responses/Problem"
      security: []
components:
  schemas:
    ActionName:
      description: >-
        A step's action, by the key that a workflow writes it with. `state` means that
        it has none.
      type: string
      enum:
      - state
      - call
      - undo
      - workflow
      - parallel
      - for_each
      - sleep
      - wait
      - blocked
      - agent
      - step
    Agent:
      description: An agent's contract, its processes and its health.
      type: object
      properties:
        contract:
          description: The contract without its `run`, whose addresses and arguments may hold secrets.
          type: object
          additionalProperties: true
        runner:
          $ref: "#/components/schemas/RunnerKind"
        pool:
          description: The agent's processes on this node.
          anyOf:
          - $ref: "#/components/schemas/PoolStatus"
          - type: "null"
        recent:
          $ref: "#/components/schemas/AgentHealth"
      required:
      - contract
      - runner
      - pool
      - recent
    AgentHealth:
      description: >-
        How an agent's attempts went in the cluster's newest 200 runs that the caller
        may see.
      type: object
      properties:
        attempts:
          type: integer
          format: uint
          minimum: 0
        failures:
          type: integer
          format: uint
          minimum: 0
        median_ms:
          type:
          - integer
          - "null"
          format: int64
        last_at_ms:
          type:
          - integer
          - "null"
          format: int64
        last_failure:
          anyOf:
          - $ref: "#/components/schemas/AttemptSummary"
          - type: "null"
      required:
      - attempts
      - failures
      - median_ms
      - last_at_ms
      - last_failure
    AnswerKind:
      description: How a person answered a request, without any output that they gave.
      type: string
      enum:
      - retry
      - output
      - fail
      - approve
      - reject
    AttemptOutcome:
      description: |-
        How an attempt ended. One that is suspended has given up its process in good order, and the next
        goes on from its inner steps.
      type: string
      enum:
      - succeeded
      - failed
      - lost
      - stopped
      - suspended
    AttemptSummary:
      description: One attempt that succeeded or failed, for the health of its agent.
      type: object
      properties:
        run_id:
          type: string
        agent:
          type: string
        at_ms:
          type: integer
          format: int64
        duration_ms:
          description: This includes the wait for a worker.
          type: integer
          format: int64
        error:
          anyOf:
          - $ref: "#/components/schemas/Error"
          - type: "null"
      required:
      - run_id
      - agent
      - at_ms
      - duration_ms
      - error
    AttemptView:
      description: One attempt at a step's call.
      type: object
      properties:
        agent:
          type: string
        attempt:
          description: The attempt's number with this agent, from 1.
          type: integer
          format: uint32
          minimum: 0
        outcome:
          description: This is null while the attempt is in flight.
          anyOf:
          - $ref: "#/components/schemas/AttemptOutcome"
          - type: "null"
        started_at_ms:
          type: integer
          format: int64
        ended_at_ms:
          type:
          - integer
          - "null"
          format: int64
        worker:
          type:
          - string
          - "null"
        error:
          anyOf:
          - $ref: "#/components/schemas/Error"
          - type: "null"
        lost_because:
          type:
          - string
          - "null"
        raw_output:
          description: The output that broke the contract.
        checkpoint:
          description: The last progress that the agent saved.
        log:
          description: What the agent printed. It is null only if `too_large` names it.
          type:
          - array
          - "null"
          items:
            type: string
        too_large:
          description: The fields that a story has set to null because of their size.
          type: array
          items:
            type: string
      required:
      - agent
      - attempt
      - outcome
      - started_at_ms
      - ended_at_ms
      - worker
      - error
      - lost_because
      - raw_output
      - checkpoint
      - log
    Audit:
      description: What a verification checked, and what it found.
      type: object
      properties:
        runs:
          type: integer
          format: uint64
          minimum: 0
        events:
          type: integer
          format: uint64
          minimum: 0
        problem_count:
          type: integer
          format: uint64
          minimum: 0
        problems:
          description: The first problems that were found, up to a limit.
          type: array
          items:
            $ref: "#/components/schemas/AuditProblem"
      required:
      - runs
      - events
      - problem_count
      - problems
    AuditProblem:
      description: One inconsistency, with the run that it concerns, if any.
      type: object
      properties:
        run_id:
          type:
          - string
          - "null"
        problem:
          type: string
      required:
      - run_id
      - problem
    Awaited:
      description: What a run can wait for from outside.
      oneOf:
      - type: string
        enum:
        - signal
      - description: An escalation or an approval.
        type: string
        const: person
    BulkLine:
      description: What became of a command in one of many runs.
      type: object
      properties:
        run_id:
          description: This is null only for a rejected record that had no usable id.
          type:
          - string
          - "null"
        status:
          $ref: "#/components/schemas/Status"
        output: {}
        error:
          anyOf:
          - $ref: "#/components/schemas/Error"
          - type: "null"
        waiting:
          type: array
          items:
            $ref: "#/components/schemas/Request"
        source:
          description: Where a rejected record came from.
          type:
          - string
          - "null"
        usage:
          description: This is present only if a model has been called.
          anyOf:
          - $ref: "#/components/schemas/Usage"
          - type: "null"
        tier:
          description: This is present once the run's history has left the store.
          anyOf:
          - $ref: "#/components/schemas/TierName"
          - type: "null"
        labels:
          description: >-
            The workflow's `labels` that have a value. This is present only if there are
            any.
          type: object
          additionalProperties:
            type: string
        queued_for:
          description: This is present while the status is `queued`.
          anyOf:
          - $ref: "#/components/schemas/QueueCause"
          - type: "null"
        supersedes:
          description: The run that this one is a redo of. This is present only for a redo.
          type:
          - string
          - "null"
        superseded_by:
          description: This is present once the run has a redo.
          type:
          - string
          - "null"
        not_undone:
          description: >-
            The side effects that remain, oldest first, if the run has failed or is
            cancelled.
          type: array
          items:
            $ref: "#/components/schemas/RemainingEffect"
        warnings:
          description: What may be a mistake in a command that was carried out all the same.
          type: array
          items:
            type: string
        refused:
          description: Why this run refused the command, if it did.
          type:
          - string
          - "null"
      required:
      - run_id
      - status
      - output
      - error
      - waiting
    Caller:
      description: Who holds the request's token.
      type: object
      properties:
        name:
          description: It is null on a server without tokens.
          type:
          - string
          - "null"
        role:
          description: The strongest of its roles.
          $ref: "#/components/schemas/Role"
        workflows:
          description: >-
            The only workflows for which it has that role. It is left out if there is no
            such limit.
          type:
          - array
          - "null"
          uniqueItems: true
          items:
            type: string
        groups:
          description: The groups whose approvals the token may answer.
          type: array
          items:
            type: string
      required:
      - name
      - role
    CaseResult:
      description: The result of one test case, with the place where it is written.
      type: object
      properties:
        workflow:
          type: string
        case:
          type: string
        file:
          type: string
        line:
          type: integer
          format: uint
          minimum: 0
        failures:
          description: The expectations that did not hold. The case passed if there are none.
          type: array
          items:
            type: string
      required:
      - workflow
      - case
      - file
      - line
      - failures
    CheckReport:
      description: The mistakes in the project's files, if there are any.
      type: object
      properties:
        mistakes:
          type: array
          items:
            $ref: "#/components/schemas/Diagnostic"
      required:
      - mistakes
    Choices:
      description: The answers that one request accepts, for building a form.
      type: object
      properties:
        answers:
          type: array
          items:
            $ref: "#/components/schemas/AnswerKind"
        schema:
          description: The JSON Schema that an output must fit, or for an approval a changed input.
        may_change:
          description: Whether it is an approval that may change the call's input.
          type: boolean
      required:
      - answers
      - schema
      - may_change
    CommandResult:
      description: A run's line after a command, with what the command's sender should know.
      type: object
      properties:
        run_id:
          description: This is null only for a rejected record that had no usable id.
          type:
          - string
          - "null"
        status:
          $ref: "#/components/schemas/Status"
        output: {}
        error:
          anyOf:
          - $ref: "#/components/schemas/Error"
          - type: "null"
        waiting:
          type: array
          items:
            $ref: "#/components/schemas/Request"
        source:
          description: Where a rejected record came from.
          type:
          - string
          - "null"
        usage:
          description: This is present only if a model has been called.
          anyOf:
          - $ref: "#/components/schemas/Usage"
          - type: "null"
        tier:
          description: This is present once the run's history has left the store.
          anyOf:
          - $ref: "#/components/schemas/TierName"
          - type: "null"
        labels:
          description: >-
            The workflow's `labels` that have a value. This is present only if there are
            any.
          type: object
          additionalProperties:
            type: string
        queued_for:
          description: This is present while the status is `queued`.
          anyOf:
          - $ref: "#/components/schemas/QueueCause"
          - type: "null"
        supersedes:
          description: The run that this one is a redo of. This is present only for a redo.
          type:
          - string
          - "null"
        superseded_by:
          description: This is present once the run has a redo.
          type:
          - string
          - "null"
        not_undone:
          description: >-
            The side effects that remain, oldest first, if the run has failed or is
            cancelled.
          type: array
          items:
            $ref: "#/components/schemas/RemainingEffect"
        warnings:
          description: What may be a mistake in a command that was carried out all the same.
          type: array
          items:
            type: string
      required:
      - run_id
      - status
      - output
      - error
      - waiting
    Diagnostic:
      description: >-
        An error with its position, its cause and its fix. Lines and columns count from
        1.
      type: object
      properties:
        file:
          type: string
        line:
          type: integer
          format: uint
          minimum: 0
        column:
          type: integer
          format: uint
          minimum: 0
        cause:
          type: string
        fix:
          type: string
        snippet:
          description: The text of the line that has the error.
          type: string
      required:
      - file
      - line
      - column
      - cause
      - fix
      - snippet
    Diff:
      description: The differences between two runs.
      type: object
      properties:
        differences:
          type: array
          items:
            $ref: "#/components/schemas/Difference"
        truncated:
          description: Whether there are more differences than these.
          type: boolean
      required:
      - differences
      - truncated
    Difference:
      description: One value that differs between run `a` and run `b`.
      type: object
      properties:
        state:
          description: This is null for the run's own input, status and output.
          type:
          - string
          - "null"
        workflow:
          type:
          - string
          - "null"
        visit:
          type:
          - integer
          - "null"
          format: uint32
          minimum: 0
        branch:
          type:
          - string
          - "null"
        path:
          description: A JSON pointer into the step, or empty for a step that only one run has.
          type: string
        a: {}
        b: {}
      required:
      - state
      - workflow
      - visit
      - branch
      - path
      - a
      - b
    Divergence:
      description: Where a run would first have gone another way.
      type: object
      properties:
        state:
          type: string
        workflow:
          type: string
        visit:
          type: integer
          format: uint32
          minimum: 0
        branch:
          type:
          - string
          - "null"
        seq:
          description: The number of the recorded event that no longer follows.
          type: integer
          format: int64
        kind:
          $ref: "#/components/schemas/DivergenceKind"
        path:
          description: A JSON pointer into the input or the output.
          type:
          - string
          - "null"
        recorded: {}
        now: {}
      required:
      - state
      - workflow
      - visit
      - branch
      - seq
      - kind
      - path
      - recorded
      - now
    DivergenceKind:
      description: >-
        What differs in a replay. `course` is any other difference in what the run does
        next.
      type: string
      enum:
      - workflow
      - input
      - action
      - version
      - prompt
      - output
      - transition
      - course
    Drawing:
      description: A graph's nodes and edges with their coordinates.
      type: object
      properties:
        nodes:
          type: array
          items:
            type: object
            properties:
              name:
                type: string
              does:
                description: The state's action, described in one line for each part.
                type: array
                items:
                  type: string
              is_initial:
                type: boolean
              end:
                anyOf:
                - $ref: "#/components/schemas/End"
                - type: "null"
              points:
                description: |-
                  A box's top left and bottom right corners. For an arrow, its start and then three points
                  for each cubic curve.
                type: array
                items:
                  type: array
                  prefixItems:
                  - type: integer
                    format: int32
                  - type: integer
                    format: int32
                  minItems: 2
                  maxItems: 2
            required:
            - name
            - does
            - is_initial
            - end
            - points
        edges:
          type: array
          items:
            type: object
            properties:
              from:
                type: integer
                format: uint
                minimum: 0
              to:
                type: integer
                format: uint
                minimum: 0
              label:
                type: string
              on_error:
                type: boolean
              points:
                description: |-
                  A box's top left and bottom right corners. For an arrow, its start and then three points
                  for each cubic curve.
                type: array
                items:
                  type: array
                  prefixItems:
                  - type: integer
                    format: int32
                  - type: integer
                    format: int32
                  minItems: 2
                  maxItems: 2
            required:
            - from
            - to
            - label
            - on_error
            - points
      required:
      - nodes
      - edges
    EffectForecast:
      description: What becomes of a run's side effects. Each list has the oldest first.
      type: object
      properties:
        ends_as:
          description: How the run ends once its compensations are done. It is null if the run goes on.
          anyOf:
          - $ref: "#/components/schemas/Status"
          - type: "null"
        undone:
          description: The calls that have been undone already.
          type: array
          items:
            $ref: "#/components/schemas/RemainingEffect"
        to_undo:
          description: The calls that will be undone, if their compensations succeed.
          type: array
          items:
            $ref: "#/components/schemas/RemainingEffect"
        may_undo:
          description: >-
            The calls that will be undone only if an uncertain call of `not_undone` has not
            happened.
          type: array
          items:
            $ref: "#/components/schemas/RemainingEffect"
        not_undone:
          description: The side effects that will remain, if the run fails or is cancelled.
          type: array
          items:
            $ref: "#/components/schemas/RemainingEffect"
      required:
      - ends_as
      - undone
      - to_undo
      - may_undo
      - not_undone
    End:
      description: The status with which a state ends the run.
      type: string
      enum:
      - succeeded
      - failed
    Erasure:
      description: An erasure, and how far it has come.
      type: object
      properties:
        id:
          type: string
        subject_hash:
          description: A hash of the subject's value, which itself is not kept.
          type: string
        by:
          type: string
        at_ms:
          type: integer
          format: int64
        turns:
          description: |-
            The conversations that had the subject's data before it was known to be that, each with the
            turn from which they are erased.
          type: object
          additionalProperties:
            type: integer
            format: int64
        status:
          $ref: "#/components/schemas/ErasureStatus"
        runs:
          description: How many runs have been cut to a summary.
          type: integer
          format: uint
          minimum: 0
        waiting_for:
          description: Some of the runs that cannot end until a person answers them.
          type: array
          items:
            type: string
        problem:
          description: What keeps the erasure from going on, or what it had to leave.
          type:
          - string
          - "null"
        finished_at_ms:
          type:
          - integer
          - "null"
          format: int64
      required:
      - id
      - subject_hash
      - by
      - at_ms
      - status
      - runs
      - waiting_for
      - problem
      - finished_at_ms
    ErasureStatus:
      description: The stages of an erasure.
      oneOf:
      - type: string
        enum:
        - done
      - description: Runs are being cancelled and cut to summaries.
        type: string
        const: erasing
      - description: >-
          The runs are erased, and their copies in queues, caches and files are being
          deleted.
        type: string
        const: purging
    Error:
      description: >-
        Why a step or a run failed. `code` and `name` come from a contract or from
        [`Code`].
      type: object
      properties:
        code:
          type: integer
          format: int64
        name:
          type: string
        message:
          type: string
      required:
      - code
      - name
      - message
    EventView:
      description: An event as one flat object.
      type: object
      properties:
        run_id:
          type: string
        seq:
          description: The event's number in its run, from 1.
          type: integer
          format: int64
        at_ms:
          type: integer
          format: int64
        type:
          description: The name of the event's record in `schemas/event.avsc`.
          type: string
      required:
      - run_id
      - seq
      - at_ms
      - type
      additionalProperties: true
    ExpressionContext:
      description: The variables that a workflow's expressions can read.
      type: object
      properties:
        input: {}
        steps:
          description: An object with the latest result of each state.
        visits:
          description: How often the current state has been entered.
          type: integer
          format: uint32
          minimum: 0
        error:
          description: The error that `on_error` last handled.
          anyOf:
          - $ref: "#/components/schemas/Error"
          - type: "null"
        errors:
          description: The errors of failed branches, by branch.
          type: object
          additionalProperties:
            $ref: "#/components/schemas/Error"
        stale:
          description: The states and branches whose result came from `stale_ok`.
          type: array
          items:
            type: string
      required:
      - input
      - steps
      - visits
      - error
      - errors
      - stale
    Filter:
      description: Selects the runs that meet every condition that is given.
      type: object
      properties:
        workflow:
          type:
          - string
          - "null"
        workflows:
          description: Any of these workflows, with commas between.
          type:
          - string
          - "null"
        status:
          anyOf:
          - $ref: "#/components/schemas/Status"
          - type: "null"
        state:
          description: The state that the run is in, or ended in.
          type:
          - string
          - "null"
        error:
          description: The code or the name of an error that the run ended with, or has escalated.
          type:
          - string
          - "null"
        waits_for:
          description: What the run waits for, even if its other branches are still running.
          anyOf:
          - $ref: "#/components/schemas/Awaited"
          - type: "null"
        label:
          description: |-
            Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
            `\,` and a backslash as `\\`.
          type:
          - string
          - "null"
          pattern: ^[^=,\\]+=([^,\\]|\\.)*(,[^=,\\]+=([^,\\]|\\.)*)*$
        since_ms:
          description: The run started at or after this time.
          type:
          - integer
          - "null"
          format: int64
        until_ms:
          description: The run started before this time.
          type:
          - integer
          - "null"
          format: int64
      required:
      - workflow
      - workflows
      - status
      - state
      - error
      - waits_for
      - label
      - since_ms
      - until_ms
    Line:
      description: A run's id, status, result and open requests.
      type: object
      properties:
        run_id:
          description: This is null only for a rejected record that had no usable id.
          type:
          - string
          - "null"
        status:
          $ref: "#/components/schemas/Status"
        output: {}
        error:
          anyOf:
          - $ref: "#/components/schemas/Error"
          - type: "null"
        waiting:
          type: array
          items:
            $ref: "#/components/schemas/Request"
        source:
          description: Where a rejected record came from.
          type:
          - string
          - "null"
        usage:
          description: This is present only if a model has been called.
          anyOf:
          - $ref: "#/components/schemas/Usage"
          - type: "null"
        tier:
          description: This is present once the run's history has left the store.
          anyOf:
          - $ref: "#/components/schemas/TierName"
          - type: "null"
        labels:
          description: >-
            The workflow's `labels` that have a value. This is present only if there are
            any.
          type: object
          additionalProperties:
            type: string
        queued_for:
          description: This is present while the status is `queued`.
          anyOf:
          - $ref: "#/components/schemas/QueueCause"
          - type: "null"
        supersedes:
          description: The run that this one is a redo of. This is present only for a redo.
          type:
          - string
          - "null"
        superseded_by:
          description: This is present once the run has a redo.
          type:
          - string
          - "null"
      required:
      - run_id
      - status
      - output
      - error
      - waiting
    MessageKind:
      description: >-
        What a message is. A `summary` stands for turns that no longer fit the model's
        window.
      type: string
      enum:
      - summary
      - goal
      - steer
      - reply
      - call
      - result
      - error
      - note
    Missed:
      description: Which of the times that passed during an outage are run.
      type: string
      enum:
      - latest
      - all
      - none
    NodeInfo:
      description: What a node publishes about itself in the registry.
      type: object
      properties:
        id:
          type: string
        host:
          type: string
        roles:
          type: array
          items:
            type: string
        belay_version:
          type: string
        project_version:
          type: string
        started_at_ms:
          type: integer
          format: int64
        purged:
          description: The id of the latest erasure after which it has purged its data folder.
          type:
          - string
          - "null"
      required:
      - id
      - host
      - roles
      - belay_version
      - project_version
      - started_at_ms
    Pace:
      description: The pauses, rate limits and queues of the whole log.
      type: object
      properties:
        pauses:
          type: array
          items:
            $ref: "#/components/schemas/Pause"
        limits:
          type: array
          items:
            $ref: "#/components/schemas/RateLimitView"
        queues:
          type: array
          items:
            $ref: "#/components/schemas/QueueDepth"
      required:
      - pauses
      - limits
      - queues
    Pause:
      description: The latest pause or resumption of a workflow or an agent.
      type: object
      properties:
        kind:
          $ref: "#/components/schemas/PauseKind"
        name:
          type: string
        is_paused:
          type: boolean
        by:
          type: string
        reason:
          type:
          - string
          - "null"
        at_ms:
          description: Of two that cross, the later one holds in every partition.
          type: integer
          format: int64
      required:
      - kind
      - name
      - is_paused
      - by
      - reason
      - at_ms
    PauseKind:
      description: What can be paused.
      type: string
      enum:
      - workflow
      - agent
    PauseResult:
      description: A pause or a resumption that is durable.
      type: object
      properties:
        kind:
          $ref: "#/components/schemas/PauseKind"
        name:
          type: string
        is_paused:
          type: boolean
        by:
          type: string
        reason:
          type:
          - string
          - "null"
        at_ms:
          description: Of two that cross, the later one holds in every partition.
          type: integer
          format: int64
        is_in_effect:
          description: >-
            Whether every partition obeys it already. If not, each does once an
            orchestrator reads it.
          type: boolean
      required:
      - kind
      - name
      - is_paused
      - by
      - reason
      - at_ms
      - is_in_effect
    PoolStatus:
      description: How busy and how healthy a pool is.
      type: object
      properties:
        ready_processes:
          type: integer
          format: uint
          minimum: 0
        calls_in_flight:
          type: integer
          format: uint
          minimum: 0
        tasks_waiting:
          type: integer
          format: uint
          minimum: 0
        fails_to_start:
          type: boolean
      required:
      - ready_processes
      - calls_in_flight
      - tasks_waiting
      - fails_to_start
    Problem:
      description: >-
        The body of an error. Its `error` has the same shape as that of a run or a
        rejected input.
      type: object
      properties:
        error:
          $ref: "#/components/schemas/Error"
      required:
      - error
      additionalProperties: false
    ProcessInfo:
      description: What a command needs to know of a process before it goes through it.
      type: object
      properties:
        pid:
          type: integer
          format: uint32
          minimum: 0
        is_service:
          description: Whether the process is a `belay serve`.
          type: boolean
        namespace:
          description: The prefix of Kafka's topics. It is null for the embedded log.
          type:
          - string
          - "null"
      required:
      - pid
      - is_service
      - namespace
    Queue:
      description: The runs that wait in one state for the same things.
      type: object
      properties:
        workflow:
          type: string
        state:
          type: string
        kinds:
          type: array
          uniqueItems: true
          items:
            $ref: "#/components/schemas/RequestKind"
        errors:
          type: array
          items:
            type: string
        runs:
          type: integer
          format: uint
          minimum: 0
        oldest_started_at_ms:
          type: integer
          format: int64
      required:
      - workflow
      - state
      - kinds
      - errors
      - runs
      - oldest_started_at_ms
    QueueCause:
      description: Why a run has the status `queued`.
      type: string
      enum:
      - key
      - paused_workflow
      - paused_agent
    QueueDepth:
      description: The runs of one workflow and priority that wait for the same thing.
      type: object
      properties:
        waits_for:
          description: It is `key`, `start` for a run that is paused or only submitted, or `agent`.
          type: string
        agent:
          description: The agent that they have a call queued for.
          type:
          - string
          - "null"
        workflow:
          type: string
        priority:
          type: integer
          format: uint32
          minimum: 0
        runs:
          type: integer
          format: uint
          minimum: 0
        oldest_started_at_ms:
          type: integer
          format: int64
      required:
      - waits_for
      - agent
      - workflow
      - priority
      - runs
      - oldest_started_at_ms
    RateLimitView:
      description: A rate limit, and the agents that share it.
      type: object
      properties:
        name:
          type: string
        rate:
          description: The rate as it is written, such as `5/s`.
          type: string
        calls_per_second:
          type: number
          format: double
        agents:
          type: array
          items:
            type: string
      required:
      - name
      - rate
      - calls_per_second
      - agents
    RedoEstimate:
      description: An amount of work.
      type: object
      properties:
        calls:
          type: integer
          format: uint64
          minimum: 0
        cost:
          description: What those calls spent on models the last time.
          type: number
          format: double
        approvals:
          description: How many of them are irreversible, and would wait for approval.
          type: integer
          format: uint64
          minimum: 0
      required:
      - calls
      - cost
      - approvals
    RedoJob:
      description: A job that forks the runs of a selection, a batch at a time.
      type: object
      properties:
        id:
          type: string
        status:
          $ref: "#/components/schemas/RedoStatus"
        by:
          description: Who started it, and who last stopped or resumed it.
          type: string
        changed_by:
          type:
          - string
          - "null"
        started_at_ms:
          type: integer
          format: int64
        updated_at_ms:
          type: integer
          format: int64
        filter:
          $ref: "#/components/schemas/Filter"
        search:
          description: Words that are all in a run's id or its input.
          type:
          - string
          - "null"
        agent:
          description: Takes the runs that called this agent, and makes its calls again.
          type:
          - string
          - "null"
        from:
          description: >-
            Takes the runs that were in this state, and makes every call from there on
            again.
          type:
          - string
          - "null"
        position:
          description: Its order, the last run that it has examined, and how many more it may redo.
        examined:
          description: How many runs it has examined.
          type: integer
          format: uint
          minimum: 0
        redone:
          description: How many of those it has redone, including the pending ones.
          type: integer
          format: uint
          minimum: 0
        passed_over:
          description: How many it was meant for, and had to leave alone.
          type: integer
          format: uint
          minimum: 0
        causes:
          description: The reasons for the first 20 of those.
          type: array
          items:
            type: string
        pending:
          description: The runs of the batch that is under way.
          type: array
          items:
            type: string
        problem:
          description: Why it has stopped by itself, or does not get on.
          type:
          - string
          - "null"
        files:
          description: A hash of the workflows and contracts that it was started or resumed under.
          type: string
        signature:
          description: A hash of its options, by which a repeat of its command finds it.
          type: string
      required:
      - id
      - status
      - by
      - changed_by
      - started_at_ms
      - updated_at_ms
      - filter
      - search
      - agent
      - from
      - position
      - examined
      - redone
      - passed_over
      - causes
      - pending
      - problem
      - files
      - signature
    RedoPreview:
      description: What a redo of one run would do.
      type: object
      properties:
        run_id:
          type: string
        first_difference:
          description: >-
            Where today's files would change the run. It is null if an agent or a state
            chose it.
          anyOf:
          - $ref: "#/components/schemas/Divergence"
          - type: "null"
        calls:
          type: integer
          format: uint64
          minimum: 0
        cost:
          description: What those calls spent on models the last time.
          type: number
          format: double
        approvals:
          description: How many of them are irreversible, and would wait for approval.
          type: integer
          format: uint64
          minimum: 0
        agents:
          description: How many of those calls go to each agent or inner step.
          type: object
          additionalProperties:
            type: integer
            format: uint32
            minimum: 0
        downstream:
          description: The run's later work. Each call of it is made again only if its input changes.
          $ref: "#/components/schemas/RedoEstimate"
        code_changed:
          description: The agents whose code has changed since a result that the redo keeps.
          type: array
          items:
            type: string
      required:
      - run_id
      - first_difference
      - calls
      - cost
      - approvals
      - agents
      - downstream
    RedoResult:
      description: A job after a command to it.
      type: object
      properties:
        id:
          type: string
        status:
          $ref: "#/components/schemas/RedoStatus"
        by:
          description: Who started it, and who last stopped or resumed it.
          type: string
        changed_by:
          type:
          - string
          - "null"
        started_at_ms:
          type: integer
          format: int64
        updated_at_ms:
          type: integer
          format: int64
        filter:
          $ref: "#/components/schemas/Filter"
        search:
          description: Words that are all in a run's id or its input.
          type:
          - string
          - "null"
        agent:
          description: Takes the runs that called this agent, and makes its calls again.
          type:
          - string
          - "null"
        from:
          description: >-
            Takes the runs that were in this state, and makes every call from there on
            again.
          type:
          - string
          - "null"
        position:
          description: Its order, the last run that it has examined, and how many more it may redo.
        examined:
          description: How many runs it has examined.
          type: integer
          format: uint
          minimum: 0
        redone:
          description: How many of those it has redone, including the pending ones.
          type: integer
          format: uint
          minimum: 0
        passed_over:
          description: How many it was meant for, and had to leave alone.
          type: integer
          format: uint
          minimum: 0
        causes:
          description: The reasons for the first 20 of those.
          type: array
          items:
            type: string
        pending:
          description: The runs of the batch that is under way.
          type: array
          items:
            type: string
        problem:
          description: Why it has stopped by itself, or does not get on.
          type:
          - string
          - "null"
        files:
          description: A hash of the workflows and contracts that it was started or resumed under.
          type: string
        signature:
          description: A hash of its options, by which a repeat of its command finds it.
          type: string
        is_in_effect:
          description: >-
            Whether the job's owner has the command. If not, it does once an orchestrator
            reads it.
          type: boolean
      required:
      - id
      - status
      - by
      - changed_by
      - started_at_ms
      - updated_at_ms
      - filter
      - search
      - agent
      - from
      - position
      - examined
      - redone
      - passed_over
      - causes
      - pending
      - problem
      - files
      - signature
      - is_in_effect
    RedoStatus:
      description: Where a redo job stands.
      type: string
      enum:
      - running
      - stopped
      - done
    RemainingEffect:
      description: A call with a side effect.
      type: object
      properties:
        agent:
          description: The agent that was called.
          type: string
        state:
          description: The state that called it, which may be in a child workflow.
          type: string
        uncertain:
          description: True if the call gave no result, so that it may or may not have happened.
          type: boolean
      required:
      - agent
      - state
      - uncertain
    Remark:
      description: One thing that a model was told.
      type: object
      properties:
        turn:
          description: The turn that it followed, which is 0 before the first.
          type: integer
          format: uint32
          minimum: 0
        kind:
          $ref: "#/components/schemas/RemarkKind"
        call:
          description: The call that it answers, counting from 0.
          type:
          - integer
          - "null"
          format: uint32
          minimum: 0
        by:
          description: Who steered.
          type:
          - string
          - "null"
        text:
          description: A long text is cut.
          type: string
      required:
      - turn
      - kind
      - call
      - by
      - text
    RemarkKind:
      description: Why a model was told something.
      oneOf:
      - description: Belay did not make a call.
        type: string
        const: refusal
      - description: One of the loop's own tools answered a call.
        type: string
        const: answer
      - description: Belay commented on a turn.
        type: string
        const: note
      - description: A person sent the agent's `steer` signal.
        type: string
        const: steer
    ReplayResult:
      description: Whether a run would go the same way under the current files.
      type: object
      properties:
        run_id:
          type: string
        same:
          type: boolean
        first_difference:
          anyOf:
          - $ref: "#/components/schemas/Divergence"
          - type: "null"
        code_changed:
          description: >-
            The agents whose code has changed since one of the run's results. That is no
            difference.
          type: array
          items:
            type: string
      required:
      - run_id
      - same
      - first_difference
    Request:
      description: Something that a run waits for.
      type: object
      properties:
        request_id:
          type: string
        kind:
          $ref: "#/components/schemas/RequestKind"
        workflow:
          description: The workflow that `state` is in, which may be a child.
          type: string
        state:
          type: string
        branch:
          type:
          - string
          - "null"
        original_input: {}
        failed_subagent:
          description: "The agent of the step: the last one tried, or the one to approve."
          type:
          - string
          - "null"
        error_code:
          type:
          - integer
          - "null"
          format: int64
        error_name:
          type:
          - string
          - "null"
        message:
          type:
          - string
          - "null"
        suggested_action:
          type:
          - string
          - "null"
        signal:
          type:
          - string
          - "null"
        prompt:
          type:
          - string
          - "null"
        group:
          description: The group that an approval is with now. The groups before it may still answer.
          type:
          - string
          - "null"
          default: null
        due_at_ms:
          description: When an approval moves on or a wait times out.
          type:
          - integer
          - "null"
          format: int64
          default: null
      required:
      - request_id
      - kind
      - workflow
      - state
      - branch
      - original_input
      - failed_subagent
      - error_code
      - error_name
      - message
      - suggested_action
      - signal
      - prompt
      - group
      - due_at_ms
    RequestKind:
      description: What a request waits for.
      type: string
      enum:
      - escalation
      - approval
      - signal
    RequestRecord:
      description: A request that a step opened, with its answer once there is one.
      type: object
      properties:
        kind:
          $ref: "#/components/schemas/RequestKind"
        error:
          anyOf:
          - $ref: "#/components/schemas/Error"
          - type: "null"
        suggested_action:
          type:
          - string
          - "null"
        stuck:
          description: Whether the workflow cannot leave its state, as opposed to a step having failed.
          type: boolean
        answer:
          anyOf:
          - $ref: "#/components/schemas/AnswerKind"
          - type: "null"
        by:
          type:
          - string
          - "null"
        reason:
          type:
          - string
          - "null"
        group:
          description: The group that an approval came to last.
          type:
          - string
          - "null"
        changed_input:
          description: Whether the approval changed the call's input.
          type: boolean
      required:
      - kind
      - error
      - suggested_action
      - stuck
      - answer
      - by
      - reason
    RetentionReport:
      description: What one pass of the retention policy did.
      type: object
      properties:
        archived:
          description: How many runs moved to the archive.
          type: integer
          format: uint
          minimum: 0
        summarised:
          description: How many runs were cut to a summary.
          type: integer
          format: uint
          minimum: 0
        chunks_deleted:
          description: How many unused pieces of large values were deleted.
          type: integer
          format: uint64
          minimum: 0
      required:
      - archived
      - summarised
      - chunks_deleted
    Role:
      description: |-
        A viewer may only read, an operator may also send commands, and an admin may also erase. A
        worker may only take tasks.
      type: string
      enum:
      - viewer
      - operator
      - admin
      - worker
    Run:
      description: A run's line, with its workflow, its state and its times.
      type: object
      properties:
        run_id:
          description: This is null only for a rejected record that had no usable id.
          type:
          - string
          - "null"
        status:
          $ref: "#/components/schemas/Status"
        output: {}
        error:
          anyOf:
          - $ref: "#/components/schemas/Error"
          - type: "null"
        waiting:
          type: array
          items:
            $ref: "#/components/schemas/Request"
        source:
          description: Where a rejected record came from.
          type:
          - string
          - "null"
        usage:
          description: This is present only if a model has been called.
          anyOf:
          - $ref: "#/components/schemas/Usage"
          - type: "null"
        tier:
          description: This is present once the run's history has left the store.
          anyOf:
          - $ref: "#/components/schemas/TierName"
          - type: "null"
        labels:
          description: >-
            The workflow's `labels` that have a value. This is present only if there are
            any.
          type: object
          additionalProperties:
            type: string
        queued_for:
          description: This is present while the status is `queued`.
          anyOf:
          - $ref: "#/components/schemas/QueueCause"
          - type: "null"
        supersedes:
          description: The run that this one is a redo of. This is present only for a redo.
          type:
          - string
          - "null"
        superseded_by:
          description: This is present once the run has a redo.
          type:
          - string
          - "null"
        workflow:
          type: string
        state:
          type: string
        started_at_ms:
          type: integer
          format: int64
        updated_at_ms:
          type: integer
          format: int64
        first_started_at_ms:
          description: When the first run of its chain started. Only a redo has it.
          type:
          - integer
          - "null"
          format: int64
        excerpt:
          description: A few words of the input. Only a brief list has them.
          type:
          - string
          - "null"
        trace_id:
          description: The id of the run's trace, which is also in its log lines.
          type: string
      required:
      - run_id
      - status
      - output
      - error
      - waiting
      - workflow
      - state
      - started_at_ms
      - updated_at_ms
      - trace_id
    RunAtEvent:
      description: A run as it stood after one event.
      type: object
      properties:
        run_id:
          type: string
        status:
          $ref: "#/components/schemas/Status"
        output: {}
        error:
          anyOf:
          - $ref: "#/components/schemas/Error"
          - type: "null"
        workflow:
          type: string
        state:
          type: string
        event:
          $ref: "#/components/schemas/EventView"
        context:
          anyOf:
          - $ref: "#/components/schemas/ExpressionContext"
          - type: "null"
        step:
          description: The step that the event concerns, as far as it had come.
          anyOf:
          - $ref: "#/components/schemas/StepTree"
          - type: "null"
        waiting:
          type: array
          items:
            $ref: "#/components/schemas/Request"
      required:
      - run_id
      - status
      - output
      - error
      - workflow
      - state
      - event
      - context
      - step
      - waiting
    RunnerKind:
      description: How Belay runs an agent. It does not run one that is `outside`.
      type: string
      enum:
      - command
      - builtin
      - http
      - llm
      - mcp
      - remote
      - outside
    SideEffect:
      description: What a call does to the world.
      oneOf:
      - description: The call is safe to make again.
        type: string
        const: repeatable
      - description: The call is undone by `compensate` if the run fails or is cancelled.
        type: string
        const: reversible
      - description: The call is never made again while its outcome is unknown.
        type: string
        const: irreversible
    Status:
      description: |-
        Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
        input that never became a run.
      type: string
      enum:
      - running
      - waiting
      - succeeded
      - failed
      - cancelled
      - rejected
      - queued
    StepStatus:
      description: >-
        How far a step has come. `passed` means that the run left a state that has no
        action.
      type: string
      enum:
      - running
      - waiting
      - succeeded
      - failed
      - stopped
      - passed
    StepTree:
      description: A step with all the steps inside it.
      type: object
      properties:
        run_id:
          type: string
        workflow:
          description: The workflow that `state` is in, which may be a child.
          type: string
        state:
          type: string
        visit:
          description: Which visit to the state this is, from 1.
          type: integer
          format: uint32
          minimum: 0
        branch:
          description: The branches from the state down, with `/` between them.
          type:
          - string
          - "null"
        seq:
          description: The number of the step's first event.
          type: integer
          format: int64
        kind:
          $ref: "#/components/schemas/ActionName"
        status:
          $ref: "#/components/schemas/StepStatus"
        agent:
          description: The agent that was tried last.
          type:
          - string
          - "null"
        contract_version:
          type:
          - string
          - "null"
        execution_id:
          description: The idempotency key that the agent received.
          type:
          - string
          - "null"
        input: {}
        output: {}
        error:
          anyOf:
          - $ref: "#/components/schemas/Error"
          - type: "null"
        stale:
          description: Whether the result came from `stale_ok`.
          type: boolean
        reused:
          description: Whether the result was kept through an amendment or a fork.
          type: boolean
        superseded:
          description: Whether the run has since gone back to before this step.
          type: boolean
        next:
          description: The state that followed.
          type:
          - string
          - "null"
        started_at_ms:
          type: integer
          format: int64
        ended_at_ms:
          type:
          - integer
          - "null"
          format: int64
        duration_ms:
          type:
          - integer
          - "null"
          format: int64
        usage:
          anyOf:
          - $ref: "#/components/schemas/Usage"
          - type: "null"
        attempts:
          type: array
          items:
            $ref: "#/components/schemas/AttemptView"
        requests:
          type: array
          items:
            $ref: "#/components/schemas/RequestRecord"
        inside:
          description: >-
            Its branches, its child workflow's states, its model and tool calls, and its
            compensation.
          type: array
          items:
            $ref: "#/components/schemas/StepTree"
      required:
      - run_id
      - workflow
      - state
      - visit
      - branch
      - seq
      - kind
      - status
      - agent
      - contract_version
      - execution_id
      - input
      - output
      - error
      - stale
      - reused
      - superseded
      - next
      - started_at_ms
      - ended_at_ms
      - duration_ms
      - usage
      - attempts
      - requests
      - inside
    Story:
      description: "A run at one moment: its line, its input, its open requests and its steps as a tree."
      type: object
      properties:
        run_id:
          type: string
        status:
          $ref: "#/components/schemas/Status"
        ending_as:
          description: How the run will end, while its steps are being stopped and undone for that.
          anyOf:
          - $ref: "#/components/schemas/Status"
          - type: "null"
        workflow:
          type: string
        state:
          type: string
        source:
          description: Where the input came from, such as `in.jsonl:3`.
          type: string
        forked_from:
          description: The id of the run that this one is a fork of.
          type:
          - string
          - "null"
        supersedes:
          description: The run that this one is a redo of.
          type:
          - string
          - "null"
        superseded_by:
          description: This run's redo. No event says that, so whoever has the run fills it in.
          type:
          - string
          - "null"
        labels:
          type: object
          additionalProperties:
            type: string
        usage:
          anyOf:
          - $ref: "#/components/schemas/Usage"
          - type: "null"
        trace_id:
          type: string
        started_at_ms:
          type: integer
          format: int64
        updated_at_ms:
          type: integer
          format: int64
        input: {}
        output: {}
        error:
          anyOf:
          - $ref: "#/components/schemas/Error"
          - type: "null"
        event:
          description: The event after which the run is shown.
          $ref: "#/components/schemas/EventView"
        last_seq:
          description: The number of the run's latest event.
          type: integer
          format: uint
          minimum: 0
        too_large:
          description: The fields that are null because of their size.
          type: array
          items:
            type: string
        waiting:
          type: array
          items:
            $ref: "#/components/schemas/StoryRequest"
        left_out:
          description: How many earlier steps are not shown.
          type: integer
          format: uint
          minimum: 0
        inside:
          type: array
          items:
            $ref: "#/components/schemas/StoryStep"
      required:
      - run_id
      - status
      - ending_as
      - workflow
      - state
      - source
      - forked_from
      - labels
      - usage
      - trace_id
      - started_at_ms
      - updated_at_ms
      - input
      - output
      - error
      - event
      - last_seq
      - waiting
      - left_out
      - inside
    StoryRequest:
      description: An open request, with what a form needs in order to answer it.
      type: object
      properties:
        request_id:
          type: string
        kind:
          $ref: "#/components/schemas/RequestKind"
        workflow:
          description: The workflow that `state` is in, which may be a child.
          type: string
        state:
          type: string
        branch:
          type:
          - string
          - "null"
        original_input: {}
        failed_subagent:
          description: "The agent of the step: the last one tried, or the one to approve."
          type:
          - string
          - "null"
        error_code:
          type:
          - integer
          - "null"
          format: int64
        error_name:
          type:
          - string
          - "null"
        message:
          type:
          - string
          - "null"
        suggested_action:
          type:
          - string
          - "null"
        signal:
          type:
          - string
          - "null"
        prompt:
          type:
          - string
          - "null"
        group:
          description: The group that an approval is with now. The groups before it may still answer.
          type:
          - string
          - "null"
          default: null
        due_at_ms:
          description: When an approval moves on or a wait times out.
          type:
          - integer
          - "null"
          format: int64
          default: null
        opened_at_ms:
          type: integer
          format: int64
        effect:
          description: >-
            The effect that the step's contract declares, or that an inner step declares
            for itself.
          anyOf:
          - $ref: "#/components/schemas/SideEffect"
          - type: "null"
        undoes:
          description: The agent whose call this step undoes, if it is a compensation.
          type:
          - string
          - "null"
        is_being_stopped:
          description: Whether the step is being stopped, so that no answer makes it run again.
          type: boolean
        raw_output:
          description: The output that broke the contract, if that is why the request is open.
        choices:
          description: This is null if the run's definition cannot be compiled.
          anyOf:
          - $ref: "#/components/schemas/Choices"
          - type: "null"
        too_large:
          description: The fields that are null because of their size.
          type: array
          items:
            type: string
      required:
      - request_id
      - kind
      - workflow
      - state
      - branch
      - original_input
      - failed_subagent
      - error_code
      - error_name
      - message
      - suggested_action
      - signal
      - prompt
      - group
      - due_at_ms
      - opened_at_ms
      - effect
      - undoes
      - is_being_stopped
      - raw_output
      - choices
    StoryStep:
      description: A step of a story, with the steps inside it.
      type: object
      properties:
        run_id:
          type: string
        workflow:
          description: The workflow that `state` is in, which may be a child.
          type: string
        state:
          type: string
        visit:
          description: Which visit to the state this is, from 1.
          type: integer
          format: uint32
          minimum: 0
        branch:
          description: The branches from the state down, with `/` between them.
          type:
          - string
          - "null"
        seq:
          description: The number of the step's first event.
          type: integer
          format: int64
        kind:
          $ref: "#/components/schemas/ActionName"
        status:
          $ref: "#/components/schemas/StepStatus"
        agent:
          description: The agent that was tried last.
          type:
          - string
          - "null"
        contract_version:
          type:
          - string
          - "null"
        execution_id:
          description: The idempotency key that the agent received.
          type:
          - string
          - "null"
        input: {}
        output: {}
        error:
          anyOf:
          - $ref: "#/components/schemas/Error"
          - type: "null"
        stale:
          description: Whether the result came from `stale_ok`.
          type: boolean
        reused:
          description: Whether the result was kept through an amendment or a fork.
          type: boolean
        superseded:
          description: Whether the run has since gone back to before this step.
          type: boolean
        next:
          description: The state that followed.
          type:
          - string
          - "null"
        started_at_ms:
          type: integer
          format: int64
        ended_at_ms:
          type:
          - integer
          - "null"
          format: int64
        duration_ms:
          type:
          - integer
          - "null"
          format: int64
        usage:
          anyOf:
          - $ref: "#/components/schemas/Usage"
          - type: "null"
        attempts:
          type: array
          items:
            $ref: "#/components/schemas/AttemptView"
        requests:
          type: array
          items:
            $ref: "#/components/schemas/RequestRecord"
        total_usage:
          description: >-
            What this step and all the steps inside it spent on models, with those that are
            left out.
          anyOf:
          - $ref: "#/components/schemas/Usage"
          - type: "null"
        remarks:
          description: >-
            What an `agent` action's model was told that is in no step. It has the latest
            400.
          type: array
          items:
            $ref: "#/components/schemas/Remark"
        too_large:
          description: The fields that are null because of their size.
          type: array
          items:
            type: string
        left_out:
          description: How many earlier steps are not shown.
          type: integer
          format: uint
          minimum: 0
        inside:
          type: array
          items:
            $ref: "#/components/schemas/StoryStep"
      required:
      - run_id
      - workflow
      - state
      - visit
      - branch
      - seq
      - kind
      - status
      - agent
      - contract_version
      - execution_id
      - input
      - output
      - error
      - stale
      - reused
      - superseded
      - next
      - started_at_ms
      - ended_at_ms
      - duration_ms
      - usage
      - attempts
      - requests
      - total_usage
      - left_out
      - inside
    Suite:
      description: >-
        The results of a project's test cases, and the transitions that they do not
        cover.
      type: object
      properties:
        results:
          type: array
          items:
            $ref: "#/components/schemas/CaseResult"
        untaken:
          type: array
          items:
            $ref: "#/components/schemas/Transition"
      required:
      - results
      - untaken
    Thread:
      description: A thread, with its runs and its conversation.
      type: object
      properties:
        name:
          type: string
        saved_at_ms:
          description: This is null while there is no conversation.
          type:
          - integer
          - "null"
          format: int64
        runs:
          description: The latest 20 runs that added to the conversation, oldest first.
          type: array
          items:
            type: string
        queue:
          description: >-
            The run that has the thread, and then those that wait for it. It lists up to
            100.
          type: array
          items:
            type: string
        queued:
          description: The whole length of the queue.
          type: integer
          format: uint
          minimum: 0
        messages:
          type: array
          items:
            $ref: "#/components/schemas/ThreadMessage"
      required:
      - name
      - saved_at_ms
      - runs
      - queue
      - queued
      - messages
    ThreadLine:
      description: A thread that has a conversation.
      type: object
      properties:
        name:
          description: This is null, as `seq` is, if the history of `run_id` is no longer in the store.
          type:
          - string
          - "null"
        run_id:
          description: The run that last added to the conversation.
          type:
          - string
          - "null"
        seq:
          description: The `seq` of that run's step.
          type:
          - integer
          - "null"
          format: int64
        saved_at_ms:
          type:
          - integer
          - "null"
          format: int64
        queued:
          description: How many steps have the thread or wait for it.
          type: integer
          format: uint
          minimum: 0
      required:
      - name
      - run_id
      - seq
      - saved_at_ms
      - queued
    ThreadMessage:
      description: One message of a thread's conversation.
      type: object
      properties:
        kind:
          $ref: "#/components/schemas/MessageKind"
        tool:
          description: The tool of a call, or of its result.
          type:
          - string
          - "null"
        text:
          description: A long text is cut.
          type: string
      required:
      - kind
      - tool
      - text
    TierName:
      description: A run's tier without its location, as the run's line shows it.
      type: string
      enum:
      - archived
      - summary
    Transition:
      description: Identifies one entry of a state's `transitions` or `on_error`.
      type: object
      properties:
        workflow:
          type: string
        state:
          type: string
        on_error:
          type: boolean
        index:
          type: integer
          format: uint
          minimum: 0
        target:
          type: string
      required:
      - workflow
      - state
      - on_error
      - index
      - target
    Trigger:
      description: >-
        A trigger on a topic or a schedule, with its state. The other kind's fields are
        null.
      type: object
      properties:
        workflow:
          type: string
        name:
          type: string
        action:
          $ref: "#/components/schemas/TriggerEffect"
        topic:
          type:
          - string
          - "null"
        lag:
          description: >-
            How many of the topic's records the workflow has not read. It is null if that
            is not known.
          type:
          - integer
          - "null"
          format: int64
        cron:
          type:
          - string
          - "null"
        timezone:
          type:
          - string
          - "null"
        missed:
          anyOf:
          - $ref: "#/components/schemas/Missed"
          - type: "null"
        next_at_ms:
          description: The schedule's next time. It is in the past while no orchestrator has run it.
          type:
          - integer
          - "null"
          format: int64
        last_at_ms:
          description: >-
            The latest time that the schedule ran, or when a record of the topic was last
            read.
          type:
          - integer
          - "null"
          format: int64
        last_run_id:
          description: The run that the schedule's latest time started.
          type:
          - string
          - "null"
        problem:
          description: Why the topic cannot be read, or why the latest time started no run.
          type:
          - string
          - "null"
      required:
      - workflow
      - name
      - action
      - topic
      - lag
      - cron
      - timezone
      - missed
      - next_at_ms
      - last_at_ms
      - last_run_id
      - problem
    TriggerEffect:
      description: What a trigger does to a run.
      type: string
      enum:
      - start
      - signal
      - amend
    Usage:
      description: What a run has spent in all, or an agent together with those inside it.
      type: object
      properties:
        steps:
          description: The number of model calls.
          type: integer
          format: uint32
          minimum: 0
        tokens:
          type: integer
          format: int64
        input_tokens:
          type: integer
          format: int64
        output_tokens:
          type: integer
          format: int64
        cost:
          type: number
          format: double
      required:
      - steps
      - tokens
      - input_tokens
      - output_tokens
      - cost
    Visit:
      description: One visit to a state, with what its expressions saw.
      type: object
      properties:
        run_id:
          type: string
        workflow:
          description: The workflow that `state` is in, which may be a child.
          type: string
        state:
          type: string
        visit:
          description: Which visit to the state this is, from 1.
          type: integer
          format: uint32
          minimum: 0
        branch:
          description: The branches from the state down, with `/` between them.
          type:
          - string
          - "null"
        seq:
          description: The number of the step's first event.
          type: integer
          format: int64
        kind:
          $ref: "#/components/schemas/ActionName"
        status:
          $ref: "#/components/schemas/StepStatus"
        agent:
          description: The agent that was tried last.
          type:
          - string
          - "null"
        contract_version:
          type:
          - string
          - "null"
        execution_id:
          description: The idempotency key that the agent received.
          type:
          - string
          - "null"
        input: {}
        output: {}
        error:
          anyOf:
          - $ref: "#/components/schemas/Error"
          - type: "null"
        stale:
          description: Whether the result came from `stale_ok`.
          type: boolean
        reused:
          description: Whether the result was kept through an amendment or a fork.
          type: boolean
        superseded:
          description: Whether the run has since gone back to before this step.
          type: boolean
        next:
          description: The state that followed.
          type:
          - string
          - "null"
        started_at_ms:
          type: integer
          format: int64
        ended_at_ms:
          type:
          - integer
          - "null"
          format: int64
        duration_ms:
          type:
          - integer
          - "null"
          format: int64
        usage:
          anyOf:
          - $ref: "#/components/schemas/Usage"
          - type: "null"
        attempts:
          type: array
          items:
            $ref: "#/components/schemas/AttemptView"
        requests:
          type: array
          items:
            $ref: "#/components/schemas/RequestRecord"
        inside:
          description: >-
            Its branches, its child workflow's states, its model and tool calls, and its
            compensation.
          type: array
          items:
            $ref: "#/components/schemas/StepTree"
        context:
          $ref: "#/components/schemas/ExpressionContext"
      required:
      - run_id
      - workflow
      - state
      - visit
      - branch
      - seq
      - kind
      - status
      - agent
      - contract_version
      - execution_id
      - input
      - output
      - error
      - stale
      - reused
      - superseded
      - next
      - started_at_ms
      - ended_at_ms
      - duration_ms
      - usage
      - attempts
      - requests
      - inside
      - context
    WorkerConnection:
      description: A new connection of a remote process.
      type: object
      properties:
        id:
          type: string
        lease_ms:
          description: The connection ends after this long without a request for input.
          type: integer
          format: uint64
          minimum: 0
      required:
      - id
      - lease_ms
    Workflow:
      description: What a form or a reader of files needs to know about a workflow.
      type: object
      properties:
        name:
          type: string
        version:
          type: string
        description:
          type:
          - string
          - "null"
        agents:
          description: The agents that it can call.
          type: array
          items:
            type: string
        input_schema: {}
        key:
          description: Its `key`, as it is written.
        input_fields:
          description: The fields of the input that its expressions name.
          type: array
          items:
            type: string
        csv_columns:
          description: The columns that `belay run --csv` prints by default.
          type: array
          items:
            type: string
        output_fields:
          description: The fields of its output, or none if some ending does not list them.
          type: array
          items:
            type: string
        sensitive:
          description: JSON pointers to the sensitive values of its input.
          type: array
          items:
            type: string
      required:
      - name
      - version
      - description
      - agents
      - input_schema
      - key
      - input_fields
      - csv_columns
      - output_fields
      - sensitive
  securitySchemes:
    token:
      type: http
      scheme: bearer
  responses:
    Problem:
      description: >-
        400 for what cannot be read, 401 without a known token, 403 for too weak a
        role, another workflow, a group that is not asked, a foreign host or another site,
        404, 405, 408 for a body that stalls, 409 for a refused command, 413, or 503 when
        it is worth trying again
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/Problem"
security:
- token: []
- {}
