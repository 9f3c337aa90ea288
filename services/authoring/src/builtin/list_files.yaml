name: list_files
version: 1.0.0
description: >-
  Lists the files in a folder of the workspace and in all folders below it. If there are too many,
  the larger folders are listed in place of their files, ending with a slash.
input_schema:
  type: object
  properties:
    path: {type: string, description: The folder to list. By default the whole workspace}
  additionalProperties: false
output_schema:
  type: object
  properties:
    files: {type: array, items: {type: string}, description: A link reads PATH -> TARGET}
    total: {type: integer}
    truncated: {type: boolean}
  required: [files, total, truncated]
error_codes:
  - {code: 101, name: NOT_FOUND, description: There is no such file or folder}
  - {code: 102, name: OUTSIDE_WORKSPACE, description: A path or a link leads out of the workspace}
  - {code: 103, name: NOT_A_FILE, description: "A folder is where a file should be, or the reverse"}
  - {code: 107, name: INVALID_ARGUMENT, description: An argument cannot be used as it is}
  - {code: 111, name: REPOSITORY_UNAVAILABLE, suggested_action: Check that git can read the repository on this machine}
run: {builtin: list_files}
timeout: 2m
workspace: true
