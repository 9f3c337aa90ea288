name: execute_shell
version: 1.0.0
description: >-
  Runs a shell command in a sandbox, starting in the workspace. Files that it changes there are
  kept, except those that .gitignore ignores. Nothing else lasts until the next call: not /tmp,
  variables, the current folder or background processes. There is no standard input, no .git, and
  no network unless you were told otherwise. Long output loses its middle.
input_schema:
  type: object
  properties:
    command: {type: string, minLength: 1, description: "The command, or a script of several lines"}
  required: [command]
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
run: {builtin: execute_shell}
timeout: 70m
workspace: true
