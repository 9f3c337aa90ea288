# yaml-language-server: $schema=../schemas/workflow.schema.json
name: run_tests
version: 1
description: Runs the project's tests in the sandbox, and says whether they passed
input_schema:
  type: object
  properties:
    command:
      type: string
      description: Leave it empty to have the usual command found
      default: ""
initial_state: choose
states:
  - name: choose
    transitions: [{target: given, cond: input.command != ""}, {target: usual}]
  - name: given
    on_enter: {call: execute_shell, input: {command: "${input.command}"}}
    end: succeeded
    output: &verdict
      result: "${result.exit_code != 0 ? 'failed' : result.stdout == 'no tests found' ? 'none' : 'passed'}"
      log: "${result.stdout}${result.stderr}${result.note == null ? '' : result.note}"
  - name: usual
    on_enter:
      call: execute_shell
      input:
        command: |
          has() { find . -name "$1" | grep -q .; }
          if grep -qs '^test:' Makefile; then make test
          elif [ -f Cargo.toml ]; then cargo test --offline
          elif [ -f go.mod ]; then go test ./...
          elif grep -qs '"test"' package.json; then npm test
          elif ! has 'test*.py' && ! has '*_test.py'; then printf 'no tests found'
          elif python3 -c 'import pytest' 2>/dev/null; then python3 -m pytest -q -p no:cacheprovider
          else python3 -m unittest $(find . -name 'test*.py' -o -name '*_test.py' | cut -c3-)
          fi
    end: succeeded
    output: *verdict
