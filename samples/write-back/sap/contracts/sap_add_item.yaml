name: sap_add_item
version: 1.0.0
description: Adds an item to a maintenance notification
input_schema:
  type: object
  properties:
    notification: {type: string, pattern: '^[0-9A-Za-z]{1,12}$'}
    token: {type: string}
    cookie: {type: string}
    fields: {type: object, description: Properties of MaintenanceNotificationItem}
  required: [notification, token, cookie, fields]
output_schema: {type: object, required: [item]}
sensitive: [/token, /cookie]
# A second call would add a second item.
effect: irreversible
error_codes:
  - {code: 400, name: ITEM_REFUSED, suggested_action: Correct what SAP's message names}
  - {code: 403, name: FORBIDDEN, suggested_action: Let SAP_USER change notifications}
run:
  http:
    url: "https://sap.example/sap/opu/odata/sap/API_MAINTNOTIFICATION/MaintenanceNotification('${input.notification}')/to_Item"
    headers: {Accept: application/json, X-CSRF-Token: "${input.token}", Cookie: "${input.cookie}"}
    auth: {basic: {username_env: SAP_USER, password_env: SAP_PASSWORD}}
    body: "${input.fields}"
    output: {item: "${body.d.MaintenanceNotificationItem}"}
