name: execute_python_code
version: 1.0.0
description: >-
  Runs Python 3 code in a sandbox, starting in the workspace, whose modules it can import. Print
  what you want to see. Files that it changes in the workspace are kept, except those that
  .gitignore ignores; variables and background processes are not. There is no standard input, and
  no network unless you were told otherwise. Long output loses its middle.
input_schema:
  type: object
  properties:
    code: {type: string, minLength: 1, description: A whole Python program}
  required: [code]
  additionalProperties: false
output_schema:
  type: object
  properties:
    exit_code: {type: integer, description: 128 plus the signal's number if a signal ended it}
    stdout: {type: string}
    stderr: {type: string}
    limit:
      type: [string, "null"]
      enum: [memory, cpu_time, wall_time, processes, file_size, disk, workspace, output, null]
      description: The limit that it ran into
    note: {type: [string, "null"], description: "What the limit is, and which files were not kept"}
  required: [exit_code, stdout, stderr, limit, note]
error_codes:
  - {code: 109, name: OVER_LIMIT, description: A file or the workspace is too large}
  - {code: 110, name: SANDBOX_UNAVAILABLE, suggested_action: "Do as the message says, then retry"}
  - {code: 111, name: REPOSITORY_UNAVAILABLE, suggested_action: Check that git can read the repository on this machine}
run: {builtin: execute_python_code}
timeout: 70m
workspace: true
