"""Every public name, with the public members of classes and modules."""

import inspect

import batchtree as bt


def documented():
    for name in bt.__all__:
        value = getattr(bt, name)
        if inspect.ismodule(value):
            yield from ((f"{name}.{inner}", getattr(value, inner)) for inner in value.__all__)
            continue
        yield name, value
        if inspect.isclass(value) and not issubclass(value, (Warning, bt.TypedBatch)):
            for member in dir(value):
                if not member.startswith("_"):
                    yield f"{name}.{member}", getattr(value, member)


DOCUMENTED = dict(documented())
