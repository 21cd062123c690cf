"""Comparing trees by value."""

from typing import Any

from .._core.coerce import as_tree
from .._core.comparison import Difference, are_equal, differences
from .._core.tracing import breaks_graph
from .._display.table import diff_table


class Diff(tuple[Difference, ...]):
    """The differences between two trees: a tuple of `Difference` that prints as a table."""

    __slots__ = ()

    def __repr__(self) -> str:
        return diff_table(self).text()

    def _repr_html_(self) -> str:
        return diff_table(self).html()


def equal(a: Any, b: Any) -> bool:
    """Whether two trees have the same fields, shapes and values. The same as `a == b`.

    Libraries and dtypes do not count, nor do the width and the contents of padding. NaN equals NaN.

    Examples:
        >>> bt.equal({"x": [1.0, np.nan]}, {"x": torch.tensor([1, torch.nan])})
        True
    """
    return are_equal(as_tree(a), as_tree(b))


def allclose(a: Any, b: Any, *, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    """As `equal`, but numbers may differ by `atol + rtol * abs(b)`.

    Examples:
        >>> bt.allclose({"x": [0.1]}, {"x": np.float32([0.1])})
        True
    """
    return are_equal(as_tree(a), as_tree(b), rtol, atol)


@breaks_graph
def diff(a: Any, b: Any, *, rtol: float = 0, atol: float = 0) -> Diff:
    """Every difference that `allclose` would find, as a sequence that prints as a table.

    Each item has a `path`, a `kind` ("missing", "structure", "shape", "lengths", "valid" or
    "values"), a `detail` with both sides, the number of `rows` that differ, and the `first_row`.

    Examples:
        >>> (found,) = bt.diff({"x": [1, 2, 3]}, {"x": [1, 5, 6]})
        >>> found.path, found.kind, found.rows, found.first_row
        ('x', 'values', 2, 1)
    """
    return Diff(differences(as_tree(a), as_tree(b), rtol, atol))
