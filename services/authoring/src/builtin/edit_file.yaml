name: edit_file
version: 1.0.0
description: >-
  Replaces one passage of a text file in the workspace. The passage must occur exactly once, so
  include enough of the lines around it.
input_schema:
  type: object
  properties:
    path: {type: string, minLength: 1, description: "The file's path in the workspace, such as src/main.py"}
    old: {type: string, minLength: 1, description: "The text to replace, exactly as it stands, with its indentation"}
    new: {type: string, description: The text to put in its place}
  required: [path, old, new]
  additionalProperties: false
output_schema:
  type: object
  properties:
    path: {type: string}
    encoding: {type: string, description: "What the file was read as, unless that is UTF-8"}
    line: {type: integer, description: Where the passage starts}
  required: [path, line]
error_codes:
  - {code: 101, name: NOT_FOUND, description: There is no such file or folder}
  - {code: 102, name: OUTSIDE_WORKSPACE, description: A path or a link leads out of the workspace}
  - {code: 103, name: NOT_A_FILE, description: "A folder is where a file should be, or the reverse"}
  - {code: 104, name: NOT_TEXT, description: The file is binary}
  - {code: 105, name: TEXT_NOT_FOUND, description: The file does not hold the text to replace}
  - {code: 106, name: TEXT_AMBIGUOUS, description: The file holds the text to replace more than once}
  - {code: 107, name: INVALID_ARGUMENT, description: An argument cannot be used as it is}
  - {code: 108, name: RESERVED_PATH, description: The path is in .git or in a submodule}
  - {code: 109, name: OVER_LIMIT, description: A file or the workspace is too large}
  - {code: 111, name: REPOSITORY_UNAVAILABLE, suggested_action: Check that git can read the repository on this machine}
run: {builtin: edit_file}
timeout: 2m
workspace: true
