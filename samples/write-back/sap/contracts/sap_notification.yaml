name: sap_notification
version: 1.0.0
description: Reads a maintenance notification's items, with the CSRF token and cookies that a change needs
input_schema:
  type: object
  properties:
    notification: {type: string, pattern: '^[0-9A-Za-z]{1,12}$'}
  required: [notification]
output_schema:
  type: object
  properties:
    token: {type: string}
    cookie: {type: string}
    items: {type: array, items: {type: object, required: [number, text, etag]}}
  required: [token, cookie, items]
sensitive: [/token, /cookie]
error_codes:
  - {code: 401, name: LOGIN_REFUSED, suggested_action: Correct SAP_USER and SAP_PASSWORD}
  - {code: 404, name: NO_SUCH_NOTIFICATION, suggested_action: Check that the ticket's id is a notification's number}
run:
  http:
    method: GET
    url: "https://sap.example/sap/opu/odata/sap/API_MAINTNOTIFICATION/MaintenanceNotification('${input.notification}')"
    query: {$expand: to_Item}
    headers: {Accept: application/json, X-CSRF-Token: Fetch}
    auth: {basic: {username_env: SAP_USER, password_env: SAP_PASSWORD}}
    output:
      token: "${headers['x-csrf-token']}"
      # The replies' cookies are joined by commas, which their dates have too.
      cookie: "${headers['set-cookie'].split(', ').map(c, c.split(';')[0]).filter(c, c.contains('=')).join('; ')}"
      items: >-
        ${body.d.to_Item.results.map(it, {
          'number': it.MaintenanceNotificationItem,
          'text': it.MaintNotifItemText,
          'etag': has(it.__metadata) && has(it.__metadata.etag) ? it.__metadata.etag : null
        })}
