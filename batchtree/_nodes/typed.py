"""`TypedBatch`."""

import inspect
import typing
from dataclasses import Field
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

from .._tree.paths import show_all
from .batch import Batch, given_fields


@dataclass_transform(kw_only_default=True, frozen_default=True, eq_default=False)
class TypedBatch(Batch):
    """A Batch with declared fields, which type checkers and editors can see.

    Subclass it and annotate the fields; one may have a default (a `Static`, for one value for all
    rows: a bare scalar makes a record). The subclass registers itself as a pytree.

    Every function that keeps the declared fields keeps the class, and any other gives a
    plain `Batch`. More fields may be added, and the annotations are not checked at run time.

    Raises:
        TypeError: If a declared field is not given.

    Examples:
        >>> class Step(bt.TypedBatch):
        ...     obs: np.ndarray
        ...     reward: np.ndarray
        >>> steps = Step(obs=np.zeros((3, 4)), reward=np.ones(3))
        >>> type(steps[:2]).__name__, type(bt.drop(steps, "reward")).__name__
        ('Step', 'Batch')
    """

    _batchtree_defaults: ClassVar[dict[str, Any]] = {}

    if TYPE_CHECKING:
        # Withdraws Batch's catch-all, so that a misspelt field is flagged.
        __getattr__: ClassVar[None]  # type: ignore[assignment, misc]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        declared: dict[str, None] = {}
        defaults: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            if issubclass(base, TypedBatch) and base is not TypedBatch:
                for name, annotation in inspect.get_annotations(base).items():
                    if not _is_class_variable(annotation):
                        declared[name] = None
                        if name in vars(base):
                            defaults[name] = vars(base)[name]
        hidden = [name for name in declared if hasattr(Batch, name)]
        if hidden:
            raise TypeError(
                f"{cls.__name__} declares {show_all(hidden)}, which is an attribute of every "
                "Batch. Rename the field, or leave it undeclared and read it as batch[name]."
            )
        if hasattr(cls, "__post_init__") or any(isinstance(x, Field) for x in defaults.values()):
            raise TypeError(
                f"{cls.__name__} is not a real dataclass, so `__post_init__` and `field()` would "
                "do nothing. Use plain defaults, such as `{}`, and a classmethod for other work."
            )
        cls._batchtree_reserved = tuple(
            name
            for name in dir(cls)
            if not hasattr(Batch, name) and isinstance(getattr(cls, name), property)
        )
        cls._batchtree_declared = tuple(declared)
        cls._batchtree_defaults = defaults
        super().__init_subclass__(**kwargs)

    def __init__(self, data: Any = None, /, **fields: Any) -> None:
        cls = type(self)
        given = {**cls._batchtree_defaults, **given_fields(data, fields)}
        lacking = [name for name in cls._batchtree_declared if name not in given]
        if lacking:
            raise TypeError(
                f"{cls.__name__} lacks {show_all(lacking)}; it was given {show_all(given)}. Pass "
                "every declared field."
            )
        hidden = [name for name in cls._batchtree_reserved if name in given]
        if hidden:
            raise TypeError(f"{cls.__name__}'s property would hide {show_all(hidden)}. Rename one.")
        super().__init__(given)


def _is_class_variable(annotation: Any) -> bool:
    if isinstance(annotation, str):
        return annotation.removeprefix("typing.").startswith("ClassVar")
    return annotation is ClassVar or typing.get_origin(annotation) is ClassVar
