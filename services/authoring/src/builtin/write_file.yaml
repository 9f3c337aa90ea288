name: write_file
version: 1.0.0
description: >-
  Writes a text file in the workspace, in place of any that is there, and makes the folders above
  it. To change part of a file, use edit_file if you have it.
input_schema:
  type: object
  properties:
    path: {type: string, minLength: 1, description: "The file's path in the workspace, such as src/main.py"}
    content: {type: string, description: All of the file's text}
  required: [path, content]
  additionalProperties: false
output_schema:
  type: object
  properties:
    path: {type: string}
    bytes: {type: integer}
  required: [path, bytes]
error_codes:
  - {code: 102, name: OUTSIDE_WORKSPACE, description: A path or a link leads out of the workspace}
  - {code: 103, name: NOT_A_FILE, description: "A folder is where a file should be, or the reverse"}
  - {code: 107, name: INVALID_ARGUMENT, description: An argument cannot be used as it is}
  - {code: 108, name: RESERVED_PATH, description: The path is in .git or in a submodule}
  - {code: 109, name: OVER_LIMIT, description: A file or the workspace is too large}
  - {code: 111, name: REPOSITORY_UNAVAILABLE, suggested_action: Check that git can read the repository on this machine}
run: {builtin: write_file}
timeout: 2m
workspace: true
