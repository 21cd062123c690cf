"""The optional dependency."""

from typing import Any


def arrow() -> Any:
    """The pyarrow module."""
    try:
        import pyarrow
    except ImportError as error:
        raise ImportError(
            "Converting to and from Arrow needs pyarrow: pip install 'pyarrow>=26'"
        ) from error
    return pyarrow
