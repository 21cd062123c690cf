"""Importing this gives the node classes their constructors, methods and operators.

The classes are in `_core`, below the operations, which must recognise and build them. So a class
only declares what needs an operation, and the modules here `attach` the code.
"""

from . import constructors, copying, methods, operators, pickling
from .arrays import attributes, protocols

__all__ = ["attributes", "constructors", "copying", "methods", "operators", "pickling", "protocols"]
