# yaml-language-server: $schema=../schemas/workflow.schema.json
name: write_back
version: 1
# `correct` calls it with each report that is accepted. samples/write-back has one for SAP and one
# for Maximo, to copy over this.
description: Leaves an accepted report where it is, as no maintenance system is set up
initial_state: done
states:
  - name: done
    end: succeeded
    output: {written: false}
