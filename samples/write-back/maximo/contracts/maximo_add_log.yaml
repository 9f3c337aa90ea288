name: maximo_add_log
version: 1.0.0
description: Adds an entry to a work order's work log
input_schema:
  type: object
  properties:
    id: {type: string, description: The work order's REST id}
    summary: {type: string, maxLength: 100}
    details: {type: array, items: {type: string}, description: Lines of text}
  required: [id, summary, details]
output_schema: {type: object}
# Maximo refuses a repeated transactionid, but by default remembers one for only five minutes.
effect: irreversible
error_codes:
  - {code: 400, name: ENTRY_REFUSED, suggested_action: Correct what Maximo's message names}
  - {code: 409, name: ALREADY_WRITTEN}
run:
  http:
    url: "https://maximo.example/maximo/api/os/mxapiwodetail/${input.id}"
    query: {lean: 1}
    # Without MERGE, Maximo would delete the entries that are there.
    headers: {x-method-override: PATCH, patchtype: MERGE, transactionid: "${key}"}
    headers_env: {apikey: MAXIMO_API_KEY}
    body:
      worklog:
        - description: "${input.summary}"
          # Maximo shows a long description as HTML.
          description_longdescription: "${input.details.map(line, line.replace('&', '&amp;').replace('<', '&lt;')).join('<br>')}"
    output: {status: "${status}"}
