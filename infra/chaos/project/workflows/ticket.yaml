# Each step works on the one before, so a mix-up anywhere shows in the output.
name: ticket
version: 1
initial_state: parse
states:
  - name: parse
    on_enter:
      call: parse
      input: {value: "${input.number}", flaky: "${input.flaky == 'parse'}"}
    transitions: [{target: assess}]
  - name: assess
    on_enter:
      call: assess
      input: {value: "${steps.parse.value}", ms: "${input.assess_ms}"}
    transitions: [{target: charge, cond: input.billed}, {target: notify}]
  - name: charge
    on_enter:
      call: charge
      input: {value: "${steps.assess.value}", ms: "${input.charge_ms}"}
    transitions: [{target: notify}]
    on_error: [{codes: [IN_DOUBT], target: in_doubt}]
  - name: notify
    on_enter:
      call: notify
      input:
        value: "${has(steps.charge) ? steps.charge.value : steps.assess.value}"
        flaky: "${input.flaky == 'notify'}"
    transitions: [{target: done}]
  - name: done
    end: succeeded
    output: {id: "${input.id}", value: "${steps.notify.value}"}
  - name: in_doubt
    end: failed
    output: {id: "${input.id}", value: "${steps.assess.value}", code: "${error.code}"}
