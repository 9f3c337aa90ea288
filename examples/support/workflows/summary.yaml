name: summary
version: 1
triggers:
  - name: nightly
    cron: "55 23 * * *"
    timezone: Europe/Oslo
    input: {day: "${date(scheduled_at, 'Europe/Oslo')}"}
initial_state: gather
states:
  - name: gather
    on_enter: {call: refunds_of_day, input: {day: "${input.day}"}}
    transitions: [{target: write}]
  - name: write
    on_enter: {call: summarise, input: {refunds: "${steps.gather}"}}
    transitions: [{target: send}]
  - name: send
    on_enter:
      publish: support.summaries
      value: {day: "${input.day}", text: "${steps.write}"}
    end: succeeded
