"""Keeps every node class registered with every pytree library, whichever comes first."""

import threading
from collections.abc import Callable

from .engine import register_with_optree
from .protocol import Node

Registrar = Callable[[type[Node]], None]

_lock = threading.RLock()
_classes: list[type[Node]] = []
_registrars: list[Registrar] = [register_with_optree]


def add_class(cls: type[Node]) -> None:
    with _lock:
        _classes.append(cls)
        for registrar in _registrars:
            registrar(cls)


def add_registrar(registrar: Registrar) -> None:
    """Call `registrar` once for every node class, present and future."""
    with _lock:
        if registrar not in _registrars:
            _registrars.append(registrar)
            for cls in _classes:
                registrar(cls)


def node_classes() -> list[type[Node]]:
    return list(_classes)
