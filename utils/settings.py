"""Frozen dataclasses of settings: each field has a type, a range and a line of help, and is checked once."""

import contextlib
import dataclasses
import decimal
import functools
import json
import math
import numbers
import operator
import os
import re
import types
import typing
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from .errors import InputError

_LIMITS = {"least": ("at least", operator.ge), "above": ("above", operator.gt)}
_LIMITS |= {"most": ("at most", operator.le), "below": ("below", operator.lt)}
_NUMBER, _NAME = r"[^\s,]+", r"""[^,"'\s](?:[^,"']*[^,"'\s])?"""  # in a tuple; a name may hold spaces
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_LARGEST_WHOLE = 2**63 - 1
_type_hints: Any = functools.cache(typing.get_type_hints)


def setting(default: Any, help: str, *, traced: bool = False, **limits: float) -> Any:
    """Declares a field of a config: it gets a flag, a line in `pathrl configs`, and a check of its type and range.

    Args:
        default: its value unless one is given.
        help: one line that says what it does.
        traced: whether it is a number that reaches `init` and `update` as a JAX scalar. Changing such a one reuses the
            compiled program, and a sweep over it runs in one `vmap`. Sizes and switches must stay static.
        **limits: any of `least`, `above`, `most` and `below`, for a number or each number of a tuple.

    Returns:
        A dataclass field.

    Examples:
        >>> import dataclasses
        >>> from pathrl.trainers.algorithm import setting
        >>> from pathrl.trainers.ppo import PpoConfig
        >>> @dataclasses.dataclass(frozen=True, kw_only=True)
        ... class MyConfig(PpoConfig):
        ...     bonus: float = setting(0.1, "Weight of the bonus.", traced=True, least=0)
        >>> MyConfig(bonus="1e-2").bonus
        0.01
    """
    metadata = {"help": help, "traced": traced, "limits": limits}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Converts each field to its declared type, from text too, and checks its range."""

    key_prefix: ClassVar[str] = ""

    def __post_init__(self) -> None:
        hints = _type_hints(type(self))
        for field in dataclasses.fields(self):
            given, limits = getattr(self, field.name), field.metadata.get("limits", {})
            object.__setattr__(
                self, field.name, _checked(self.key_prefix + field.name, given, hints[field.name], limits)
            )
        self.check()

    @classmethod
    def with_default(cls, name: str, default: Any) -> Any:
        """The field `name` for a subclass that changes only its default."""
        return dataclasses.field(default=default, metadata=cls.__dataclass_fields__[name].metadata)

    def check(self) -> None:
        """Raises InputError if settings that are each allowed do not go together."""

    def refuse_unused(self, reason: str, *names: str) -> None:
        """InputError if one of these settings, which have no use for that `reason`, is not at its default."""
        for name in names:
            if (value := getattr(self, name)) != (default := self.__dataclass_fields__[name].default):
                raise InputError(f"{self.key_prefix}{name}={value} has no use {reason}; set it to {default}")


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    """An argument under the rules of a setting."""
    if type(value) is int and value >= least and most is None:
        return value
    return _checked(name, value, int, {"least": least} | ({} if most is None else {"most": most}))


def real_number(name: str, value: Any, **limits: float) -> float:
    return _checked(name, value, float, limits)


def checked_value(name: str, value: Any, kind: Any) -> Any:
    return _checked(name, value, kind, {})


def _checked(name: str, given: Any, hint: Any, limits: Mapping[str, float]) -> Any:
    try:
        value = _convert(given, hint)
        for number in value if isinstance(value, tuple) else () if isinstance(value, str | None) else (value,):
            if not all(_LIMITS[kind][1](number, limit) for kind, limit in limits.items()):
                raise ValueError(number)
    except (ValueError, TypeError, ArithmeticError, AttributeError, RecursionError):
        raise InputError(f"{name}={given!r} is not allowed; use {describe(hint, limits)}") from None
    return value


def describe(hint: Any, limits: Mapping[str, float]) -> str:
    """The values a field allows, in words."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return ", or ".join("None" if kind is types.NoneType else describe(kind, limits) for kind in arguments)
    if origin is Literal:
        return " or ".join(filter(None, [", ".join(arguments[:-1]), arguments[-1]]))
    if hasattr(hint, "describe_setting"):
        return hint.describe_setting()
    names = {
        int: "a whole number",
        float: "a number",
        bool: "true or false",
        str: "text",
        tuple: "whole numbers such as 64,64",
        dict: "a JSON object (pass anything else through a factory, env_fn)",
    }
    names[tuple] = "names such as a,b" if str in arguments else names[tuple]
    name = names.get(origin or hint) or f"an instance of {hint.__name__}"
    bounds = " and ".join(f"{_LIMITS[kind][0]} {limit}" for kind, limit in limits.items())
    return f"{name}, {bounds}" if bounds else name


def _convert(value: Any, hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hasattr(hint, "from_setting"):
        return hint.from_setting(value)
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    text = value.strip() if isinstance(value, str) else None
    if origin in (types.UnionType, typing.Union):
        if types.NoneType in arguments and (value is None or (text or "").lower() in ("none", "null")):
            return None
        for kind in arguments[:-1]:
            with contextlib.suppress(ValueError):
                return _convert(value, kind)
        return _convert(value, arguments[-1])
    if origin is Literal and text in arguments:
        return text
    if origin is tuple:
        items = re.findall(_NAME if str in arguments else _NUMBER, text.strip("()[]")) if text is not None else value
        return tuple(_convert(item, arguments[0]) for item in ([items] if np.isscalar(items) else items))
    if origin is dict:
        return _plain(dict(json.loads(text).items() if text is not None else value.items()))
    if hint is bool and str(value).strip().lower() in _BOOLEANS:
        return _BOOLEANS[str(value).strip().lower()]
    if hint in (int, float) and not isinstance(value, bool) and isinstance(value, str | numbers.Real):
        number = decimal.Decimal(str(value))
        if hint is float and math.isfinite(number):
            return float(number)
        if hint is int and abs(number) <= _LARGEST_WHOLE and number == int(number):
            return int(number)
    elif origin is None and hint not in (int, float) and isinstance(value, hint):
        return value
    raise ValueError(value)


def _plain(value: Any) -> Any:
    """A copy that JSON can hold."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise ValueError(value)
