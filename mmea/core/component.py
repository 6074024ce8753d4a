"""The base classes of everything that a recipe configures."""

import math
from typing import Any, ClassVar, Self, dataclass_transform

import attrs
from attrs.validators import and_, ge, gt, le, lt, optional


def positive(*, default: Any) -> Any:
    """Declare an option with the value `default` that must be finite and above zero, or None."""
    return attrs.field(default=default, validator=optional(and_(gt(0.0), lt(math.inf))))


def not_negative(*, default: Any) -> Any:
    """Declare an option with the value `default` that must be finite and at least zero, or None."""
    return attrs.field(default=default, validator=optional(and_(ge(0.0), lt(math.inf))))


def share(*, default: Any) -> Any:
    """Declare an option with the value `default` that must be a fraction from 0 to 1, or None."""
    return attrs.field(default=default, validator=optional([ge(0), le(1)]))


@dataclass_transform(
    kw_only_default=True, eq_default=False, field_specifiers=(attrs.field, positive, not_negative, share)
)
class Options:
    """A class whose annotated attributes are its options in a recipe, described under `Args:` in its docstring.

    An option may itself be `Options`, or a dict of them by name. The constructor must do no work, so that a recipe can
    be validated before any data is read.
    """

    __attrs_attrs__: ClassVar[Any]  # set on every subclass; declared for type checkers

    def __init_subclass__(cls) -> None:
        attrs.define(cls, slots=False, eq=False, kw_only=True, repr=False, on_setattr=attrs.setters.NO_OP)

    def __attrs_pre_init__(self) -> None:
        super().__init__()  # a subclass may also be a torch module

    def changed(self, **options: Any) -> Self:
        """Return a copy with the values in `options` replaced."""
        return attrs.evolve(self, **options)  # type: ignore[misc]


class Component(Options):
    """One of several interchangeable implementations of a kind, chosen in a recipe by `use: name`."""

    kind: ClassVar[str]
    """The component kind, such as "encoder", which determines the hook that registers it."""

    def inputs(self) -> set[str]:
        """Return the names of the graph data that the component reads, such as "names" or "images"."""
        return set()
