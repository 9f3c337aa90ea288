name: read_file
version: 1.0.0
description: >-
  Reads a text file in the workspace. A long file comes a part at a time: to get the next part,
  call again with `offset` set to the `next_offset` that you were given.
input_schema:
  type: object
  properties:
    path: {type: string, minLength: 1, description: "The file's path in the workspace, such as src/main.py"}
    offset: {type: integer, minimum: 0, description: "The first line to read, counted from 1"}
    limit: {type: integer, minimum: 1, description: The most lines to read}
  required: [path]
  additionalProperties: false
output_schema:
  type: object
  properties:
    content: {type: string}
    encoding: {type: string, description: "What the file was read as, unless that is UTF-8"}
    total_lines: {type: integer}
    next_offset: {type: [integer, "null"], description: Null at the end of the file}
  required: [content, total_lines, next_offset]
error_codes:
  - {code: 101, name: NOT_FOUND, description: There is no such file or folder}
  - {code: 102, name: OUTSIDE_WORKSPACE, description: A path or a link leads out of the workspace}
  - {code: 103, name: NOT_A_FILE, description: "A folder is where a file should be, or the reverse"}
  - {code: 104, name: NOT_TEXT, description: The file is binary}
  - {code: 107, name: INVALID_ARGUMENT, description: An argument cannot be used as it is}
  - {code: 109, name: OVER_LIMIT, description: A file or the workspace is too large}
  - {code: 111, name: REPOSITORY_UNAVAILABLE, suggested_action: Check that git can read the repository on this machine}
run: {builtin: read_file}
timeout: 2m
workspace: true
