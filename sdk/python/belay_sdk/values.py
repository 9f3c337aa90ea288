"""Turns Python values into JSON and back, by their types."""

import base64
import dataclasses
import datetime
import decimal
import enum
import functools
import json
import pathlib
import types
import typing
import uuid
from collections import abc
from typing import Any, NoReturn

UNIONS = (typing.Union, types.UnionType)
LISTS = (list, set, frozenset, abc.Sequence, abc.Set, abc.Iterable, abc.Collection)
MAPPINGS = (dict, abc.Mapping)
_TIMES = (datetime.datetime, datetime.date, datetime.time)
_TEXTS = (uuid.UUID, decimal.Decimal, pathlib.PurePath)
_PLAIN = frozenset((str, int, float, bool, type(None)))


def type_name(value: object) -> str:
    """What is recorded of an object in a step's input that JSON cannot hold."""
    return f"<{type(value).__name__}>"


def _refuse(value: object) -> NoReturn:
    raise TypeError(
        f"a {type(value).__name__} cannot be recorded as JSON; "
        "use plain values, a dataclass or a pydantic model"
    )


def to_json(value: Any, otherwise: abc.Callable[[Any], Any] = _refuse) -> Any:
    """Returns plain lists, dicts and scalars. Any other object is given to `otherwise`."""
    if type(value) in _PLAIN:
        return value
    # Every step's input and output come through here, so plain members skip the call.
    if isinstance(value, (list, tuple)):
        return [it if type(it) in _PLAIN else to_json(it, otherwise) for it in value]
    if isinstance(value, MAPPINGS):
        return {
            key if type(key) is str else str(to_json(key)): (
                it if type(it) in _PLAIN else to_json(it, otherwise)
            )
            for key, it in value.items()
        }
    if isinstance(value, set | frozenset):
        return sorted((to_json(item, otherwise) for item in value), key=repr)
    if isinstance(value, enum.Enum):
        return to_json(value.value, otherwise)
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, _TIMES):
        return value.isoformat()
    if isinstance(value, _TEXTS):
        return str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if is_model(type(value)):
        return value.model_dump(mode="json", by_alias=True)
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        return {name: to_json(getattr(value, name), otherwise) for name in names}
    return otherwise(value)


def opaque_objects(value: Any) -> tuple[object, ...]:
    """Lists the objects in a value that JSON cannot hold."""
    found: list[object] = []
    to_json(value, found.append)
    return tuple(found)


def from_json(kind: Any, value: Any) -> Any:
    """Builds a value of this type. With no type, or one that JSON has, the value stays as it is."""
    if kind is Any or value is None or kind in _PLAIN:
        return value
    kind = bare(kind)
    origin = typing.get_origin(kind) or kind
    arguments = typing.get_args(kind)
    if origin in UNIONS:
        return _first_that_fits(arguments, value)
    if origin is tuple:
        is_fixed = arguments and arguments[-1] is not ...
        kinds = arguments if is_fixed else (arguments[:1] or (Any,)) * len(value)
        return tuple(from_json(*pair) for pair in zip(kinds, value, strict=True))
    if origin in LISTS:
        items = [from_json(arguments[0] if arguments else Any, item) for item in value]
        return origin(items) if origin in (set, frozenset) else items
    if origin in MAPPINGS:
        key, item = arguments or (Any, Any)
        if key in (str, Any) and item is Any:
            return dict(value.items())
        return {
            int(k) if key is int else from_json(key, k): from_json(item, v)
            for k, v in value.items()
        }
    return _instance(origin, value) if isinstance(origin, type) else value


def is_plain(kind: Any) -> bool:
    """Whether JSON has this type's values as they are, so that `from_json` has nothing to build."""
    origin = typing.get_origin(kind) or kind
    arguments = typing.get_args(kind)
    if origin is dict:
        return not arguments or (arguments[0] is str and is_plain(arguments[1]))
    if origin is list or origin in UNIONS:
        return all(map(is_plain, arguments))
    return kind is Any or (isinstance(kind, type) and kind in _PLAIN)


def canonical(value: Any) -> str:
    """Encodes a step's input, in the same way on every attempt."""
    try:
        return _encode_sorted(value)
    except TypeError:
        # The encoder asks for help with values, but not with keys.
        return _encode_sorted(to_json(value, type_name))


_encode_sorted = json.JSONEncoder(
    sort_keys=True,
    allow_nan=False,
    check_circular=False,
    separators=(",", ":"),
    default=functools.partial(to_json, otherwise=type_name),
).encode


def _instance(kind: Any, value: Any) -> Any:
    if is_model(kind):
        return kind.model_validate(value, strict=False)
    if is_typed_dict(kind):
        return {name: from_json(hints(kind).get(name, Any), item) for name, item in value.items()}
    if dataclasses.is_dataclass(kind) and callable(kind):
        names = [it.name for it in dataclasses.fields(kind) if it.init and it.name in value]
        return kind(**{name: from_json(hints(kind)[name], value[name]) for name in names})
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        kinds = (hints(kind).get(name, Any) for name in kind._fields)
        return kind(*map(from_json, kinds, value))
    if issubclass(kind, _TIMES):
        return kind.fromisoformat(value.replace("Z", "+00:00"))
    if issubclass(kind, (enum.Enum, *_TEXTS)):
        return kind(value)
    return base64.b64decode(value) if kind is bytes else value


def _first_that_fits(kinds: tuple[Any, ...], value: Any) -> Any:
    """Prefers the member that loses nothing, since a smaller class can fit a larger one's data."""
    built = []
    for kind in kinds:
        if kind is type(value):
            return value
        if kind not in _PLAIN and _literals_match(kind, value):
            try:
                built.append(from_json(kind, value))
            except (TypeError, ValueError, AttributeError, ArithmeticError):
                continue
    exact = (candidate for candidate in built if to_json(candidate) == value)
    return next(exact, built[0] if built else value)


def _literals_match(kind: Any, value: Any) -> bool:
    if typing.get_origin(kind) is typing.Literal:
        return value in typing.get_args(kind)
    if not (dataclasses.is_dataclass(kind) and isinstance(value, dict)):
        return True
    tags = (it for it in hints(kind).items() if typing.get_origin(it[1]) is typing.Literal)
    return all(_literals_match(tag, value[name]) for name, tag in tags if name in value)


def bare(kind: Any) -> Any:
    """Strips what does not change a type's values: `Annotated`, `NewType` and aliases."""
    if typing.get_origin(kind) is typing.Annotated:
        return bare(typing.get_args(kind)[0])
    inner = getattr(kind, "__supertype__", None) or getattr(kind, "__value__", None)
    return kind if inner is None else bare(inner)


def is_model(kind: Any) -> bool:
    """Whether this is a pydantic model, which can be told without importing pydantic."""
    return isinstance(kind, type) and hasattr(kind, "model_json_schema")


def is_typed_dict(kind: Any) -> bool:
    """Unlike `typing.is_typeddict`, this knows those of `typing_extensions` too."""
    return hasattr(kind, "__required_keys__")


hints: abc.Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)
"""Returns the types of a class's fields or a function's parameters."""
