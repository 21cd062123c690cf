"""Trees as Arrow tables, and back. pyarrow is imported by the first call, not before."""

from .tables import from_arrow, to_arrow

__all__ = ["from_arrow", "to_arrow"]
