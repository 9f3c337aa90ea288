openapi: 3.1.0
info:
  title: Belay
  version: set when it is served
  description: >-
    The commands of `belay serve`. If the server has tokens, GET needs a viewer's and POST an
    operator's. Every error has an `error` with `code`, `name` and `message`. Percent-encode a run id.
  license: {name: Apache-2.0, identifier: Apache-2.0}
security: [{token: []}, {}]

paths:
  /v1/workflows/{workflow}/runs:
    post:
      operationId: start
      summary: Start a run, as `submit` does, or with `wait` as `run` does
      description: An input with a known id and the same content is the same run.
      parameters:
        - &workflow {name: workflow, in: path, required: true, schema: {type: string, minLength: 1}}
        - &wait
          name: wait
          in: query
          description: Answer once the run is at rest, and not as soon as the command is durable
          schema: {type: boolean, default: false}
        - &by
          name: by
          in: query
          description: Who decided. The history has the token's name before it
          schema: {type: string}
        - {name: id, in: query, description: Takes the place of the input's own, schema: {type: string}}
        - {name: source, in: query, description: Where the input came from, schema: {type: string}}
        - {name: key, in: query, description: As Idempotency-Key, schema: {type: string}}
        - name: Idempotency-Key
          in: header
          description: Makes an input without an id the same run when it is sent again
          schema: {type: string}
        - {name: traceparent, in: header, description: The trace to continue, schema: {type: string}}
      requestBody:
        required: true
        content: {application/json: {schema: {type: object}}}
      responses:
        "200": &line {description: The run's line, content: &a_line {application/json: {schema: {$ref: "#/components/schemas/Line"}}}}
        "409":
          description: The id is taken by another input, or the workflow cannot run here
          content:
            application/json:
              schema: {anyOf: [{$ref: "#/components/schemas/Line"}, {$ref: "#/components/schemas/Problem"}]}
        "422": {description: The input is rejected, content: *a_line}
        default: &problem {$ref: "#/components/responses/Problem"}

  /v1/runs:
    get:
      operationId: runs
      summary: List runs, up to 500 a page
      parameters:
        - &of_workflow {name: workflow, in: query, schema: {type: string}}
        - &status {name: status, in: query, schema: {$ref: "#/components/schemas/Status"}}
        - &in_state {name: state, in: query, description: The one that it is in or ended in, schema: {type: string}}
        - &error {name: error, in: query, description: A code or name that it ended with or waits over, schema: {type: string}}
        - &waits_for {name: waits_for, in: query, description: Even while other branches go on, schema: {enum: [person, signal]}}
        - &since {name: since_ms, in: query, description: Started at or after this, schema: &number {type: integer, format: int64}}
        - &until {name: until_ms, in: query, description: Started before this, schema: *number}
        - &order {name: order, in: query, schema: {enum: [oldest, newest], default: oldest}}
        - &after {name: after, in: query, description: The `next` of the page before, schema: {type: string}}
        - &limit {name: limit, in: query, schema: {type: integer, minimum: 1}}
        - name: search
          in: query
          description: Words that are all in the id or the input. A page may then be short or empty, and still have a `next`
          schema: {type: string}
        - {name: brief, in: query, description: An `excerpt` in place of values that may be large, schema: {type: boolean}}
      responses:
        "200":
          description: One page
          content:
            application/json:
              schema:
                type: object
                required: [lines, next]
                properties:
                  lines: {type: array, items: {$ref: "#/components/schemas/Run"}}
                  next: &text {type: [string, "null"]}
        default: *problem

  /v1/runs/{run}:
    get:
      operationId: show
      summary: One run, and what it waits for
      parameters:
        - &run {name: run, in: path, required: true, schema: {type: string, minLength: 1}}
      responses:
        "200": {description: The run, content: {application/json: {schema: {$ref: "#/components/schemas/Run"}}}}
        default: *problem

  /v1/runs/{run}/events:
    get:
      operationId: events
      summary: A run's history, up to 500 events a page
      parameters:
        - *run
        - &after_event {name: after, in: query, description: The `seq` to go on after, schema: *number}
        - *limit
      responses:
        "200":
          description: One page
          content:
            application/json:
              schema:
                type: object
                required: [lines, next]
                properties:
                  lines: {type: array, items: {$ref: "#/components/schemas/Event"}}
                  next: &count {type: [integer, "null"]}
        default: *problem

  /v1/runs/{run}/events/{seq}:
    get:
      operationId: showAt
      summary: The run as it stood after an event, as `show --at`
      parameters: [*run, {name: seq, in: path, required: true, schema: {type: integer, minimum: 1}}]
      responses:
        "200":
          description: Its line, the context of its expressions, and the step that the event is about
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Line"}]
                required: [event, context, step]
                properties:
                  event: {$ref: "#/components/schemas/Event"}
                  context: {type: [object, "null"]}
                  step: {anyOf: [{$ref: "#/components/schemas/Step"}, {type: "null"}]}
        default: *problem

  /v1/runs/{run}/steps/{state}:
    get:
      operationId: showStep
      summary: The latest 100 visits to a state in full, as `show --step`
      parameters:
        - *run
        - {name: state, in: path, required: true, schema: {type: string, minLength: 1}}
        - {name: visit, in: query, description: Only this one, schema: {type: integer, minimum: 1}}
      responses:
        "200": {description: The visits, content: {application/json: {schema: &steps {type: array, items: {$ref: "#/components/schemas/Step"}}}}}
        default: *problem

  /v1/runs/{run}/story:
    get:
      operationId: story
      summary: A whole run, with its steps as a tree and the answers that each request takes
      description: >-
        It keeps the latest 400 steps of each level, and counts the others in `left_out`. A value
        over 512 KiB, or past 8 MiB in all, is null and is named in `too_large`.
      parameters: [*run, {name: at, in: query, description: As it stood after this event, schema: {type: integer, minimum: 1}}]
      responses:
        "200":
          description: The run
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Run"}]
                required: [input, source, event, last_seq, inside, left_out]
                properties:
                  input: {}
                  forked_from: *text
                  event: {$ref: "#/components/schemas/Event"}
                  last_seq: {type: integer}
                  inside: *steps
                  left_out: {type: integer}
        default: *problem

  /v1/runs/{run}/graph:
    get:
      operationId: runGraph
      summary: The workflow as it was when the run started
      parameters: [*run]
      responses:
        "200": {description: The graph, content: {application/json: &drawing {schema: {$ref: "#/components/schemas/Drawing"}}}}
        default: *problem

  /v1/runs/{run}/diff/{other}:
    get:
      operationId: diff
      summary: Where two runs differ
      parameters: [*run, {name: other, in: path, required: true, schema: {type: string, minLength: 1}}]
      responses:
        "200":
          description: Up to 1,000 differences
          content:
            application/json:
              schema:
                type: object
                required: [differences, truncated]
                properties:
                  truncated: {type: boolean}
                  differences:
                    type: array
                    items:
                      type: object
                      required: [state, path, a, b]
                      properties: {state: *text, visit: *count, branch: *text, path: {type: string}, a: {}, b: {}}
        default: *problem

  /v1/runs/{run}/resolve:
    post:
      operationId: resolve
      summary: Answer what a run waits for
      parameters: &steering
        - *run
        - *wait
        - *by
        - &key {name: key, in: query, description: As Idempotency-Key, schema: {type: string}}
        - &keyHeader
          name: Idempotency-Key
          in: header
          description: The command counts once, however often it is sent with this key
          schema: {type: string}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [answer]
              additionalProperties: false
              properties:
                request: {type: [string, "null"], description: Needed when several wait}
                reason: *text
                answer:
                  oneOf:
                    - enum: [retry, fail, approve, reject]
                    - {type: object, required: [output], additionalProperties: false, properties: {output: {}}}
      responses: &steered {"200": *line, default: *problem}

  /v1/runs/{run}/signals/{name}:
    post:
      operationId: signal
      summary: Send a signal. One that is sent early is kept
      parameters: [*run, {name: name, in: path, required: true, schema: {type: string, minLength: 1}}, *wait, *by, *key, *keyHeader]
      requestBody: {description: The value, content: {application/json: {schema: {}}}}
      responses: *steered

  /v1/runs/{run}/cancel:
    post:
      operationId: cancel
      summary: Stop a run, and undo its reversible steps
      parameters: *steering
      requestBody:
        content: {application/json: {schema: {type: object, additionalProperties: false, properties: {reason: *text}}}}
      responses: *steered

  /v1/runs/{run}/amend:
    post:
      operationId: amend
      summary: Change the input of a run that has not ended
      parameters: *steering
      requestBody: {description: A JSON merge patch, required: true, content: {application/json: {schema: {type: object}}}}
      responses: *steered

  /v1/runs/{run}/fork:
    post:
      operationId: fork
      summary: Start a new run from this one, under today's files
      parameters: [*run, *wait, *by]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [id]
              additionalProperties: false
              properties:
                id: {type: string, description: The new run is WORKFLOW:ID}
                from: {type: [string, "null"], description: This state and all later ones run again}
                patch: {type: [object, "null"], description: A JSON merge patch for the input}
      responses: *steered

  /v1/replay:
    post:
      operationId: replay
      summary: Decide recorded runs again under the server's files, calling nothing
      parameters:
        - &only {name: run, in: query, description: This run alone, schema: {type: string}}
        - *of_workflow
        - *status
        - *in_state
        - *error
        - *waits_for
        - *since
        - *until
        - *order
        - *after
        - *limit
      responses:
        "200":
          description: "A line for each of up to 4,096 runs, with `run_id`, `same` and `first_difference`"
          content: &sweep {application/json: {schema: {$ref: "#/components/schemas/Sweep"}}}
        default: *problem

  /v1/export:
    get:
      operationId: export
      summary: Finished steps, or models' conversations
      parameters:
        - {name: conversations, in: query, schema: {type: boolean}}
        - {name: agent, in: query, description: Only the calls of this agent, schema: {type: string}}
        - *only
        - *of_workflow
        - *status
        - *in_state
        - *error
        - *waits_for
        - *since
        - *until
        - *order
        - *after
        - *limit
      responses:
        "200": {description: "The lines of up to 4,096 runs", content: *sweep}
        default: *problem

  /v1/stream:
    get:
      operationId: streamChanges
      summary: Changes to all runs, from now on
      description: >-
        A `change` event has `run_id`, `status`, `state`, `seq` and `updated_at_ms`. A run that moves
        several times in 100 ms is told of once. After a `missed` event or a new connection, read again.
      responses:
        "200": &stream {description: Server-sent events, content: {text/event-stream: &plain {schema: {type: string}}}}
        default: *problem

  /v1/runs/{run}/stream:
    get:
      operationId: streamEvents
      summary: One run's history, and then each new event
      description: Each message is an event, with its `seq` as the id. It closes with `end` once the run has ended, or with `failure`.
      parameters:
        - *run
        - *after_event
        - {name: deltas, in: query, description: Also send the text that agents are writing as `delta` messages, schema: {type: boolean, default: false}}
        - {name: Last-Event-ID, in: header, description: As `after`, schema: {type: string}}
      responses: {"200": *stream, default: *problem}

  /v1/queues:
    get:
      operationId: queues
      summary: The runs that wait, counted by state and cause
      responses:
        "200":
          description: The groups
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [workflow, state, kinds, errors, runs, oldest_started_at_ms]
                  properties:
                    workflow: {type: string}
                    state: {type: string}
                    kinds: {type: array, items: &kind {enum: [escalation, approval, signal]}}
                    errors: &texts {type: array, items: {type: string}}
                    runs: {type: integer, description: "Counting stops at 10,000"}
                    oldest_started_at_ms: {type: integer}
        default: *problem

  /v1/workflows:
    get:
      operationId: workflows
      summary: The project's workflows
      responses:
        "200": {description: All of them, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Workflow"}}}}}
        default: *problem

  /v1/workflows/{workflow}:
    get:
      operationId: workflow
      summary: One workflow
      parameters: [*workflow]
      responses:
        "200": {description: The workflow, content: {application/json: {schema: {$ref: "#/components/schemas/Workflow"}}}}
        default: *problem

  /v1/workflows/{workflow}/graph:
    get:
      operationId: graph
      summary: Draw a workflow
      parameters: [*workflow, {name: format, in: query, description: JSON without it, schema: {enum: [dot, mermaid, svg]}}]
      responses:
        "200": {description: The graph, content: {application/json: *drawing, text/plain: *plain, image/svg+xml: *plain}}
        default: *problem

  /v1/agents:
    get:
      operationId: agents
      summary: The project's agents, with their contracts and health
      responses:
        "200":
          description: All of them
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [contract, runner, pool, recent]
                  properties:
                    contract: {type: object, description: Without its `run`, required: [name, version, input_schema, output_schema]}
                    runner: {enum: [command, builtin, http, llm, mcp, outside]}
                    pool:
                      type: [object, "null"]
                      description: On this node
                      required: [ready_processes, calls_in_flight, tasks_waiting, fails_to_start]
                    recent:
                      type: object
                      description: Over the newest 200 runs of the whole cluster
                      required: [attempts, failures, median_ms, last_at_ms, last_failure]
        default: *problem

  /v1/check:
    post:
      operationId: check
      summary: Find the mistakes in the server's files
      responses:
        "200":
          description: The mistakes, if any
          content:
            application/json:
              schema:
                type: object
                required: [mistakes]
                properties: {mistakes: {type: array, items: {type: object, required: [file, line, cause, fix]}}}
        default: *problem

  /v1/test:
    post:
      operationId: test
      summary: Run the workflows' own test cases, with mocked agents
      responses:
        "200":
          description: Each case, and the transitions that none takes
          content:
            application/json:
              schema:
                type: object
                required: [results, untaken]
                properties:
                  results: {type: array, items: {type: object, required: [workflow, case, failures]}}
                  untaken: {type: array, items: {type: object, required: [workflow, state, target]}}
        default: *problem

  /v1/reload:
    post:
      operationId: reload
      summary: With the embedded log, read the project's files again now
      responses:
        "200": {description: They are in use, content: {application/json: {schema: {type: "null"}}}}
        default: *problem

  /v1/verify:
    post:
      operationId: verify
      summary: Rebuild every run from the log, and compare it with this node's store
      responses:
        "200":
          description: What was found
          content: {application/json: {schema: {type: object, required: [runs, events, problem_count, problems]}}}
        default: *problem

  /v1/archive:
    post:
      operationId: archive
      summary: Move old runs now, as the retention policy says
      responses:
        "200":
          description: What was moved
          content: {application/json: {schema: {type: object, required: [archived, summarised, chunks_deleted]}}}
        default: *problem

  /v1/node:
    get:
      operationId: node
      summary: This process, and its log
      responses:
        "200":
          description: The namespace is null for the embedded log
          content: {application/json: {schema: {type: object, required: [pid, is_service, namespace]}}}
        default: *problem

  /v1/nodes:
    get:
      operationId: nodes
      summary: The nodes that are up, each with the version of its project
      responses:
        "200":
          description: Oldest first
          content:
            application/json:
              schema:
                type: array
                items: {type: object, required: [id, host, roles, belay_version, project_version, started_at_ms]}
        default: *problem

  /v1/caller:
    get:
      operationId: caller
      summary: Whose token this is
      responses:
        "200":
          description: The name is null on a server without tokens
          content:
            application/json:
              schema: {type: object, required: [name, role], properties: {name: *text, role: {enum: [viewer, operator]}}}
        default: *problem

  /openapi.json:
    get:
      operationId: openapi
      summary: This document
      responses:
        "200": {description: OpenAPI 3.1, content: {application/json: {schema: {type: object}}}}
        default: *problem

  /metrics:
    get:
      operationId: metrics
      summary: Metrics for Prometheus
      responses: &words {"200": {description: Text, content: {text/plain: *plain}}, default: *problem}

  /healthz:
    get: {operationId: health, summary: The process is up, security: [], responses: *words}

  /readyz:
    get: {operationId: readiness, summary: It has caught up with the log and can work, security: [], responses: *words}

components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  responses:
    Problem:
      description: >-
        400 for what cannot be read, 401 without a known token, 403 for a viewer, a foreign host or
        another site, 404, 405, 408 for a body that stalls, 409 for a refused command, 413, or 503
        when it is worth trying again
      content: {application/json: {schema: {$ref: "#/components/schemas/Problem"}}}
  schemas:
    Problem:
      type: object
      required: [error]
      properties: {error: {$ref: "#/components/schemas/Error"}}
    Error:
      type: object
      required: [code, name, message]
      properties: {code: {type: integer}, name: {type: string}, message: {type: string}}
    Status: {enum: [running, waiting, succeeded, failed, cancelled, rejected]}
    Line:
      type: object
      required: [run_id, status, output, error, waiting]
      properties:
        run_id: *text
        status: {$ref: "#/components/schemas/Status"}
        output: {}
        error: &any_error {anyOf: [{$ref: "#/components/schemas/Error"}, {type: "null"}]}
        waiting: {type: array, items: {$ref: "#/components/schemas/Request"}}
        source: {type: string}
        usage: &usage {type: [object, "null"], required: [steps, tokens, input_tokens, output_tokens, cost]}
        tier: {enum: [archived, summary]}
    Run:
      allOf: [{$ref: "#/components/schemas/Line"}]
      required: [workflow, state, started_at_ms, updated_at_ms]
      properties:
        workflow: {type: string}
        state: {type: string}
        started_at_ms: {type: integer}
        updated_at_ms: {type: integer}
        excerpt: {type: string}
    Request:
      type: object
      required: [request_id, kind, workflow, state, original_input]
      properties:
        request_id: {type: string}
        kind: *kind
        workflow: {type: string}
        state: {type: string}
        branch: *text
        original_input: {}
        failed_subagent: *text
        error_code: *count
        error_name: *text
        message: *text
        suggested_action: *text
        signal: *text
        prompt: *text
        opened_at_ms: {type: integer, description: In a story}
        raw_output: {description: "In a story: the output that broke the contract"}
        choices:
          type: [object, "null"]
          description: "In a story: the answers that it takes, and the schema of an output"
          required: [answers, schema]
    Event:
      type: object
      description: Its other fields depend on its type
      required: [run_id, seq, at_ms, type]
      properties: {run_id: {type: string}, seq: {type: integer}, at_ms: {type: integer}, type: {type: string}}
    Step:
      type: object
      required: [workflow, state, visit, branch, kind, status, input, output, error, attempts, requests, inside]
      properties:
        kind: {enum: [state, call, undo, workflow, parallel, for_each, sleep, wait, blocked, agent]}
        status: {enum: [running, waiting, succeeded, failed, stopped, passed]}
        agent: *text
        error: *any_error
        started_at_ms: {type: integer}
        ended_at_ms: *count
        usage: *usage
        attempts: {type: array, items: {type: object, required: [agent, attempt, outcome, error, log]}}
        requests: {type: array, items: {type: object, required: [kind, answer, by, reason]}}
        inside: *steps
    Sweep:
      type: object
      required: [lines, runs, passed_over, next]
      properties:
        lines: {type: array, items: {type: object}}
        runs: {type: integer}
        passed_over: *texts
        next: *text
    Workflow:
      type: object
      required: [name, version, description, agents, input_schema]
      properties: {name: {type: string}, version: {type: string}, description: *text, agents: *texts}
    Drawing:
      type: object
      description: >-
        A node's `points` are two corners, and an edge's are a start and then three for each cubic
        curve. They are empty in a graph of over 400 edges.
      required: [nodes, edges]
      properties:
        nodes: {type: array, items: {type: object, required: [name, does, is_initial, end, points]}}
        edges: {type: array, items: {type: object, required: [from, to, label, on_error, points]}}
