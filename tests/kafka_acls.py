"""Sets whether the login `belay` may delete records: `kafka_acls.py NAMESPACE deny|allow`."""

import os
import sys

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

namespace, permission = sys.argv[1:]
admin = AdminClient({"bootstrap.servers": os.environ["KAFKA"]})
scope = (ResourceType.TOPIC, f"{namespace}.", ResourcePatternType.PREFIXED, "User:belay", "*")
everything = (*scope, AclOperation.ALL, AclPermissionType.ALLOW)
no_deleting = (*scope, AclOperation.DELETE, AclPermissionType.DENY)

if permission == "deny":
    changes = admin.create_acls([AclBinding(*everything), AclBinding(*no_deleting)])
else:
    changes = admin.delete_acls([AclBindingFilter(*no_deleting)])
for change in changes.values():
    change.result()
# The controller answers before the broker knows of the change.
while bool(admin.describe_acls(AclBindingFilter(*no_deleting)).result()) != (permission == "deny"):
    pass
