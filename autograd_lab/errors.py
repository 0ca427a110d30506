"""The errors that autograd_lab raises. A call that raises one has changed nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from autograd_lab.debug.diagnosis import Finding


class ShapeError(ValueError):
    """Shapes or dtypes do not fit together."""

    def __init__(self, reason: str, call: str | None = None) -> None:
        super().__init__(f"{call}: {reason}" if call else reason)
        self.reason = reason


class GraphError(ValueError):
    """A graph cannot be built, edited, differentiated or run as asked."""


class NumericalError(ArithmeticError):
    """A NaN or an infinity would have reached the weights. `finding` says where it was made."""

    def __init__(self, message: str, finding: Finding | None = None) -> None:
        super().__init__(message)
        self.finding = finding


class MissingValueError(NumericalError, ValueError):
    """The data itself holds a NaN or a missing value."""


class LabelError(ValueError, IndexError):
    """A class label or a token is not one of 0, 1, ..., classes - 1."""

    def __init__(self, reason: str, position: int | None = None) -> None:
        super().__init__(reason if position is None else f"at position {position}, {reason}")
        self.reason = reason


class NotInTraceError(GraphError, KeyError):
    """A trace holds no such value or gradient."""

    __str__ = GraphError.__str__  # KeyError would put the message in quotes


class OutOfRangeError(ShapeError, IndexError):
    """An index does not fit the tensor."""


class UnknownSizeError(GraphError, TypeError):
    """Python needed a number, and the size is not known until data is fed."""
