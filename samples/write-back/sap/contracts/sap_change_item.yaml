name: sap_change_item
version: 1.0.0
description: Changes an item of a maintenance notification
input_schema:
  type: object
  properties:
    notification: {type: string, pattern: '^[0-9A-Za-z]{1,12}$'}
    item: {type: string, pattern: '^[0-9]{1,4}$'}
    etag: {type: [string, "null"]}
    token: {type: string}
    cookie: {type: string}
    fields: {type: object, description: Properties of MaintenanceNotificationItem}
  required: [notification, item, etag, token, cookie, fields]
output_schema: {type: object, required: [item]}
sensitive: [/token, /cookie]
error_codes:
  - {code: 400, name: ITEM_REFUSED, suggested_action: Correct what SAP's message names}
  - {code: 403, name: FORBIDDEN, suggested_action: Let SAP_USER change notifications}
  - {code: 412, name: CHANGED_MEANWHILE}
run:
  http:
    method: PATCH
    url: "https://sap.example/sap/opu/odata/sap/API_MAINTNOTIFICATION/MaintenanceNotificationItem(MaintenanceNotification='${input.notification}',MaintenanceNotificationItem='${input.item}')"
    headers:
      Accept: application/json
      X-CSRF-Token: "${input.token}"
      Cookie: "${input.cookie}"
      If-Match: "${input.etag}"
    auth: {basic: {username_env: SAP_USER, password_env: SAP_PASSWORD}}
    body: "${input.fields}"
    output: {item: "${input.item}"}
