name: belay-publish
version: 1
description: The record of a `publish` action
input_schema: {}
output_schema: {type: object}
effect: irreversible
# The pauses grow to a minute, so a registry may be away for about a day.
max_retries: 1400
error_codes:
  - code: 891
    name: PUBLISH_REFUSED
    description: The record was not written
    suggested_action: Nothing was written. Mend what the message names and retry, or give the output {} to go on without the record
  - code: 892
    name: PUBLISH_DELAYED
    description: The record cannot be written yet
    transient: true
    suggested_action: Nothing was written. Retry once the schema registry and the brokers answer
