"""The check that the loaders share for their counts and seeds."""

from numbers import Integral


def whole_number(name: str, value: object, lowest: int, highest: int) -> int:
    """`value` as an int, or an error that names the argument and its range.

    >>> whole_number("n", 3, 10, 1000)
    Traceback (most recent call last):
    ValueError: n must be a whole number from 10 to 1,000, not 3.
    """
    message = f"{name} must be a whole number from {lowest:,} to {highest:,}, not {value!r}."
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(message)
    if not lowest <= int(value) <= highest:
        raise ValueError(message)
    return int(value)
