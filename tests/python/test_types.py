"""Values and schemas from types."""

import enum
import json
import uuid
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Literal, TypedDict

import jsonschema
import pydantic
import pytest
from belay_sdk import step
from belay_sdk.schemas import schema_of
from belay_sdk.values import canonical, from_json, is_plain, to_json, type_name


class Colour(enum.Enum):
    RED = "red"


class Line(pydantic.BaseModel):
    colour: Colour
    price: Decimal


class Meta(TypedDict):
    at: datetime


@dataclass
class Cat:
    kind: Literal["cat"]


@dataclass
class Dog:
    kind: Literal["dog"]


@dataclass
class Tree:
    id: uuid.UUID
    lines: list[Line]
    meta: Meta
    pet: Cat | Dog
    pair: tuple[int, bytes]
    by_number: dict[int, set[str]]
    children: list["Tree"] = field(default_factory=list)


def tree(*children):
    line = Line(colour=Colour.RED, price=Decimal("1.10"))
    meta = Meta(at=datetime.fromisoformat("2030-01-02T03:04:05"))
    return Tree(
        uuid.UUID(int=7), [line], meta, Dog("dog"), (1, b"\xff"), {2: {"b", "a"}}, [*children]
    )


def test_a_value_comes_back_in_its_own_types_and_fits_its_schema():
    value = tree(tree())
    recorded = json.loads(json.dumps(to_json(value)))
    assert from_json(Tree, recorded) == value
    for is_output in False, True:
        validator = jsonschema.Draft202012Validator(schema_of(Tree, is_output=is_output))
        validator.validate(recorded)
        wrong = recorded | {"children": [recorded | {"lines": [{"colour": "blue", "price": "1"}]}]}
        assert not validator.is_valid(wrong)


def test_what_json_cannot_hold_is_named():
    with pytest.raises(TypeError, match="a complex cannot be recorded"):
        to_json({"a": 1j})
    with pytest.raises(TypeError, match="has no JSON Schema"):
        schema_of(complex)
    with pytest.raises(ValueError, match="invoke a reversible contract"):
        step(effect="reversible")


def test_outside_belay_a_step_is_its_function():
    assert step(effect="irreversible")(lambda number: number * 1j)(2) == 2j


@pytest.mark.parametrize(
    "value",
    [
        {"b": (1, {2, 3}), "a": [Colour.RED, Cat("cat"), b"\xff", Decimal("1.10")]},
        {Colour.RED: 1, uuid.UUID(int=7): {1: "mixed", "keys": Line(colour="red", price=2)}},
        {"connection": object()},
    ],
)
def test_a_steps_input_is_recorded_as_its_plain_json(value):
    plain = to_json(value, type_name)
    assert canonical(value) == json.dumps(plain, sort_keys=True, separators=(",", ":"))


def test_only_a_type_with_nothing_to_build_is_plain():
    assert all(map(is_plain, [dict, list[str], dict[str, list[int | None]]]))
    assert not any(map(is_plain, [dict[int, str], list[Cat], tuple, set[int], str | Meta, bytes]))
