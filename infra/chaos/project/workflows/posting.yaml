# The postings of one account go one at a time. Each writes to the journal as it opens and as it
# closes, and its first record comes back as the signal that it waits for.
name: posting
version: 1
key: "${input.account}"
triggers:
  - {name: posted, topic: chaos.postings, from: beginning}
  - name: opened
    topic: chaos.journal
    from: beginning
    when: value.stage == 'opened'
    run: "${value.id}"
    signal: booked
initial_state: open
states:
  - name: open
    on_enter:
      publish: chaos.journal
      key: "${input.account}"
      value: {id: "${input.id}", account: "${input.account}", stage: opened}
    transitions: [{target: book}]
  - name: book
    on_enter: {wait: booked}
    transitions: [{target: close}]
  - name: close
    on_enter:
      publish: chaos.journal
      key: "${input.account}"
      value: {id: "${input.id}", account: "${input.account}", stage: closed}
    end: succeeded
