name: git_commit
version: 1.0.0
description: >-
  Commits the workspace, on top of the commit that it started from, to a new branch of the
  repository. The repository's working tree, index and current branch stay as they are.
input_schema:
  type: object
  properties:
    branch: {type: string, minLength: 1, description: A name that no branch has yet}
    message: {type: string, minLength: 1, description: The commit message}
  required: [branch, message]
  additionalProperties: false
output_schema:
  type: object
  properties:
    branch: {type: string}
    commit: {type: string}
  required: [branch, commit]
error_codes:
  - {code: 107, name: INVALID_ARGUMENT, description: An argument cannot be used as it is}
  - {code: 108, name: RESERVED_PATH, description: The path is in .git or in a submodule}
  - {code: 111, name: REPOSITORY_UNAVAILABLE, suggested_action: Check that git can read the repository on this machine}
  - {code: 113, name: BRANCH_EXISTS, suggested_action: "Choose another name, or delete the branch"}
  - {code: 114, name: NOTHING_TO_COMMIT, description: The workspace is the same as its base}
run: {builtin: git_commit}
timeout: 5m
workspace: true
