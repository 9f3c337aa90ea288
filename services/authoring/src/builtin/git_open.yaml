name: git_open
version: 1.0.0
description: >-
  Starts the workspace again from a commit of a git repository, dropping all that it held. Gives
  the list of files, and the project's README and instructions for contributors.
input_schema:
  type: object
  properties:
    repository: {type: string, minLength: 1, description: "The repository's top folder, absolute or from the project's"}
    ref: {type: [string, "null"], description: "A branch, tag or commit. By default HEAD"}
  required: [repository]
  additionalProperties: false
output_schema:
  type: object
  properties:
    commit: {type: [string, "null"], description: Null if the repository has no commits}
    files: {type: array, items: {type: string}, description: As list_files gives them}
    total_files: {type: integer}
    documents:
      type: array
      items:
        type: object
        properties:
          path: {type: string}
          text: {type: string}
        required: [path, text]
    truncated: {type: boolean, description: Whether the list or a document was cut}
  required: [commit, files, total_files, documents, truncated]
error_codes:
  - {code: 107, name: INVALID_ARGUMENT, description: An argument cannot be used as it is}
  - {code: 111, name: REPOSITORY_UNAVAILABLE, suggested_action: Check that git can read the repository on this machine}
  - {code: 112, name: UNKNOWN_REF, suggested_action: "Fetch the ref, or name another"}
run: {builtin: git_open}
timeout: 2m
workspace: true
