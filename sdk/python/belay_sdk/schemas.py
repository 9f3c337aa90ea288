"""The JSON Schema of a Python type."""

import dataclasses
import datetime
import decimal
import enum
import pathlib
import typing
import uuid
from typing import Any

from .values import LISTS, MAPPINGS, UNIONS, bare, hints, is_model, is_typed_dict, to_json

Schema = dict[str, Any]
_SCALARS: dict[Any, Schema] = {
    Any: {},
    object: {},
    type(None): {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    bytes: {"type": "string", "contentEncoding": "base64"},
    decimal.Decimal: {"type": "string"},
    pathlib.Path: {"type": "string"},
    uuid.UUID: {"type": "string", "format": "uuid"},
    datetime.date: {"type": "string", "format": "date"},
    # The formats `date-time` and `time` demand a time zone, which Python's values may lack.
    datetime.datetime: {"type": "string"},
    datetime.time: {"type": "string"},
}


def schema_of(kind: Any, *, is_output: bool = False) -> Schema:
    """Describes the JSON that stands for values of a type."""
    builder = _Builder(is_output)
    schema = builder.describe(kind)
    return {**schema, "$defs": builder.definitions} if builder.definitions else schema


class _Builder:
    def __init__(self, is_output: bool) -> None:
        self.definitions: dict[str, Schema] = {}
        self._is_output = is_output
        self._open: set[Any] = set()

    def describe(self, kind: Any) -> Schema:
        kind = bare(kind)
        origin = typing.get_origin(kind) or kind
        arguments = typing.get_args(kind)
        if origin in _SCALARS:
            return dict(_SCALARS[origin])
        if origin in UNIONS:
            return {"anyOf": [self.describe(member) for member in arguments]}
        if origin is typing.Literal:
            return {"enum": to_json(arguments)}
        if origin is tuple and arguments and arguments[-1] is not ...:
            items = [self.describe(item) for item in arguments]
            return {"type": "array", "prefixItems": items, "minItems": len(items), "items": False}
        if origin in LISTS or origin is tuple:
            return {"type": "array", **self._about("items", arguments[:1])}
        if origin in MAPPINGS:
            return {"type": "object", **self._about("additionalProperties", arguments[1:])}
        if isinstance(origin, type) and issubclass(origin, enum.Enum):
            return {"enum": to_json(list(origin))}
        if is_model(origin):
            mode = "serialization" if self._is_output else "validation"
            schema: Schema = origin.model_json_schema(mode=mode)
            self.definitions.update(schema.pop("$defs", {}))
            return schema
        if dataclasses.is_dataclass(origin) or is_typed_dict(origin):
            return self._record(origin)
        raise TypeError(f"{kind!r} has no JSON Schema; use a dataclass, a TypedDict or a model")

    def _about(self, keyword: str, kinds: tuple[Any, ...]) -> Schema:
        return {keyword: self.describe(kinds[0])} if kinds and kinds[0] is not Any else {}

    def _record(self, kind: Any) -> Schema:
        name = kind.__name__
        if kind in self._open:
            self.definitions[name] = {}
            return {"$ref": f"#/$defs/{name}"}
        self._open.add(kind)
        if is_typed_dict(kind):
            names = list(hints(kind))
            required = [field for field in names if field in kind.__required_keys__]
        else:
            fields = [it for it in dataclasses.fields(kind) if it.init or self._is_output]
            names = [it.name for it in fields]
            required = [it.name for it in fields if self._is_output or _has_no_default(it)]
        properties = {field: self.describe(hints(kind)[field]) for field in names}
        self._open.remove(kind)
        schema = {"type": "object", "properties": properties, "required": required}
        if self.definitions.get(name) == {}:
            self.definitions[name] = schema
        return schema


def _has_no_default(field: "dataclasses.Field[Any]") -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
