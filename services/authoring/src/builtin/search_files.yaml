name: search_files
version: 1.0.0
description: Finds the lines that match a regular expression in the workspace's text files.
input_schema:
  type: object
  properties:
    pattern:
      type: string
      minLength: 1
      description: A regular expression without look-around. Start it with (?i) to ignore case
    path: {type: string, description: The file or folder to search. By default the whole workspace}
  required: [pattern]
  additionalProperties: false
output_schema:
  type: object
  properties:
    matches:
      type: array
      items:
        type: object
        properties:
          path: {type: string}
          line: {type: integer}
          text: {type: string}
        required: [path, line, text]
    truncated: {type: boolean, description: Whether there may be more}
  required: [matches, truncated]
error_codes:
  - {code: 101, name: NOT_FOUND, description: There is no such file or folder}
  - {code: 102, name: OUTSIDE_WORKSPACE, description: A path or a link leads out of the workspace}
  - {code: 103, name: NOT_A_FILE, description: "A folder is where a file should be, or the reverse"}
  - {code: 107, name: INVALID_ARGUMENT, description: An argument cannot be used as it is}
  - {code: 111, name: REPOSITORY_UNAVAILABLE, suggested_action: Check that git can read the repository on this machine}
run: {builtin: search_files}
timeout: 5m
workspace: true
