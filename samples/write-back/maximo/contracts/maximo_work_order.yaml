name: maximo_work_order
version: 1.0.0
description: Finds the REST ids of the work orders that have a number
input_schema:
  type: object
  properties:
    # A quote would end the value in the query, and % and * are its wildcards.
    wonum: &name {type: string, pattern: '^[^"%*\\]+$'}
    siteid: {<<: *name, type: [string, "null"]}
  required: [wonum, siteid]
output_schema:
  type: object
  properties:
    ids: {type: array, items: {type: string}}
  required: [ids]
error_codes:
  - {code: 401, name: LOGIN_REFUSED, suggested_action: Correct MAXIMO_API_KEY}
run:
  http:
    method: GET
    url: https://maximo.example/maximo/api/os/mxapiwodetail
    query:
      lean: 1
      oslc.select: wonum,siteid
      oslc.where: >-
        wonum="${input.wonum}"${input.siteid == null ? '' : ' and siteid="' + input.siteid + '"'}
    headers_env: {apikey: MAXIMO_API_KEY}
    # Only the address's last part is taken, so that the key goes to no other host.
    output: {ids: "${body.member.map(it, it.href.substring(it.href.lastIndexOf('/') + 1))}"}
