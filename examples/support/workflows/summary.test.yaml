workflow: summary
cases:
  - name: the day's refunds are summed up
    trigger: {name: nightly, at: "2027-03-02T12:00:00Z"}
    mocks:
      refunds_of_day: [output: [{order: A-1, amount: 120}]]
      summarise: [output: One refund of 120.]
    expect:
      status: succeeded
      published: [{topic: support.summaries, value: {day: "2027-03-02", text: One refund of 120.}}]
