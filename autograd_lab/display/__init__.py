"""How things show themselves in a notebook. The core calls in through `core/showable.py`."""

from __future__ import annotations

from autograd_lab.display import markup

__all__ = ["bundle"]


def bundle(thing: object) -> dict[str, str]:
    """The plain and the rich form of a thing, by MIME type."""
    return markup.mime(repr(thing), markup.code(repr(thing)))
