"""Argument validation. Each function takes the parameter's name, and returns its value as a built-in type."""

import math
from collections.abc import Collection, Hashable, Iterable
from itertools import islice
from numbers import Integral, Real
from typing import Any, TypeGuard

from cellkin._util.formatting import format_argument
from cellkin.errors import InputError

_MAX_LIST_LENGTH = 1_000_000


def validate_integer(name: str, value: object, minimum: int = 0, maximum: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise InputError(
            f"{name} must be an integer from {minimum:,} to {maximum:,}; got {format_argument(value)}"
        )
    return int(value)


def validate_float(
    name: str,
    value: object,
    minimum: float = -math.inf,
    maximum: float = math.inf,
    *,
    strict: bool = False,
) -> float:
    """Require a finite number within the bounds, which are exclusive if `strict` is set."""
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
        number = float(value)
        if minimum < number < maximum or (not strict and minimum <= number <= maximum):
            return number
    relations = ("above", "below") if strict else ("at least", "at most")
    bounds = [
        f" {relation} {bound:g}"
        for relation, bound in zip(relations, (minimum, maximum), strict=True)
        if math.isfinite(bound)
    ]
    raise InputError(f"{name} must be a finite number{' and'.join(bounds)}; got {format_argument(value)}")


def validate_floats(
    name: str, values: object, minimum: float = -math.inf, maximum: float = math.inf
) -> list[float]:
    """Apply `validate_float` to a scalar, or to each item of a list."""
    return [validate_float(name, value, minimum, maximum) for value in as_nonempty_list(name, values)]


def as_nonempty_list(name: str, values: object) -> list[Any]:
    """Convert an iterable to a nonempty list, and a scalar to a list of one item."""
    items = list(islice(values, _MAX_LIST_LENGTH + 1)) if _is_list_like(values) else [values]
    if not 0 < len(items) <= _MAX_LIST_LENGTH:
        raise InputError(f"{name} must have from 1 to {_MAX_LIST_LENGTH:,} values")
    return items


def validate_bool(name: str, value: object) -> bool:
    """Reject merely truthy values, because the string "false" is one."""
    if not isinstance(value, Hashable) or value not in (True, False):
        raise InputError(f"{name} must be True or False; got {format_argument(value)}")
    return bool(value)


def validate_instance[T](name: str, value: object, expected_type: type[T]) -> T:
    if not isinstance(value, expected_type):
        raise InputError(f"{name} must be {expected_type.__name__}; got {type(value).__name__}")
    return value


def validate_names(name: str, values: object) -> list[str]:
    """Convert identifiers to strings. A single string is one identifier."""
    if isinstance(values, str):
        return [values]
    if not _is_list_like(values):
        raise InputError(f"{name} must be a list of names; got {type(values).__name__}")
    return list(map(str, values))


def validate_choice[Choice: str](name: str, value: object, choices: Collection[Choice]) -> Choice:
    for choice in choices:
        if isinstance(value, str) and value == choice:
            return choice
    raise InputError(f"{name} must be one of {', '.join(choices)}; got {format_argument(value)}")


def validate_seed(value: object) -> int:
    return validate_integer("seed", value, 0, 2**64 - 1)


def _is_list_like(values: object) -> TypeGuard[Iterable[Any]]:
    return isinstance(values, Iterable) and not isinstance(values, str) and getattr(values, "ndim", 1) != 0
