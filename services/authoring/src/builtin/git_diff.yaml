name: git_diff
version: 1.0.0
description: Gives the unified diff of the workspace against the commit that it started from.
input_schema:
  type: object
  properties:
    base:
      type: [string, "null"]
      description: A branch, tag or commit. With it, the diff is from the merge base with that ref
  additionalProperties: false
output_schema:
  type: object
  properties:
    base: {type: [string, "null"], description: The commit that the diff is from}
    diff: {type: string}
    files:
      type: array
      items:
        type: object
        properties:
          path: {type: string}
          status: {type: string, enum: [added, modified, deleted, renamed]}
          from: {type: string, description: The old path of a renamed file}
        required: [path, status]
    total_files: {type: integer}
    truncated: {type: boolean, description: Whether the diff or the list was cut}
  required: [base, diff, files, total_files, truncated]
error_codes:
  - {code: 107, name: INVALID_ARGUMENT, description: An argument cannot be used as it is}
  - {code: 108, name: RESERVED_PATH, description: The path is in .git or in a submodule}
  - {code: 111, name: REPOSITORY_UNAVAILABLE, suggested_action: Check that git can read the repository on this machine}
  - {code: 112, name: UNKNOWN_REF, suggested_action: "Fetch the ref, or name another"}
run: {builtin: git_diff}
timeout: 5m
workspace: true
