"""What importing does, and which module may import which."""

import ast
import graphlib

import pytest

from .processes import ROOT, run_code

PACKAGE = ROOT / "batchtree"
# A module imports only from its own layer and those before it.
LAYERS = [
    {"_backends"},
    {"_core"},
    {"_ops"},
    {"lists", "_records"},
    {"_display"},
    {"_dispatch"},
    {"replay"},
    {"_io"},
    {"distributed"},
    {"_interop"},
    {"__init__"},
]
# A constructor stacks a list of records, and `stack` builds each record as a constructor does.
LATE_IMPORT = ("_ops.coerce", "_ops.join")
OPTIONAL = {"torch", "jax", "gymnasium", "pyarrow", "ml_dtypes", "tqdm"}


def module_name(path):
    parts = path.relative_to(PACKAGE).with_suffix("").parts
    return ".".join(parts[:-1] if parts[-1] == "__init__" and len(parts) > 1 else parts)


SOURCES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imports(name):
    """The package's own modules, and the outside ones, that a module imports, for types too."""
    own, outside = set(), set()
    package = SOURCES[name].relative_to(PACKAGE).parts[:-1]
    for node in ast.walk(ast.parse(SOURCES[name].read_text())):
        if isinstance(node, ast.Import):
            outside |= {alias.name.split(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            outside.add(node.module.split(".")[0])
        elif isinstance(node, ast.ImportFrom):
            base = [*package[: len(package) - node.level + 1], *filter(None, [node.module])]
            for alias in node.names:
                inner = ".".join([*base, alias.name])
                own.add(inner if inner in SOURCES else ".".join(base) or "__init__")
    return own, outside


def layer(name):
    return next(i for i, names in enumerate(LAYERS) if name.split(".")[0] in names)


GRAPH = {name: imports(name)[0] for name in SOURCES}


def test_no_module_imports_from_a_later_layer():
    assert [(a, b) for a in GRAPH for b in GRAPH[a] if layer(b) > layer(a)] == []


def test_the_late_import_closes_the_only_circle():
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(GRAPH).prepare()
    importer, imported = LATE_IMPORT
    without_it = {**GRAPH, importer: GRAPH[importer] - {imported}}
    assert len(list(graphlib.TopologicalSorter(without_it).static_order())) == len(SOURCES)


def test_other_layers_import_the_core_as_one_module():
    outside = [name for name in GRAPH if layer(name) > layer("_core")]
    assert [(a, b) for a in outside for b in GRAPH[a] if b.startswith("_core.")] == []


def test_files_use_only_the_public_names_of_replay():
    inside_io = [name for name in GRAPH if layer(name) == layer("_io")]
    assert {b for a in inside_io for b in GRAPH[a] if layer(b) == layer("replay")} == {"replay"}


def test_one_module_imports_optree():
    assert [name for name in SOURCES if "optree" in imports(name)[1]] == ["_core.pytrees"]


def test_functions_import_only_optional_libraries_and_the_late_import():
    outside, own = set(), []
    for name, path in SOURCES.items():
        for function in ast.walk(ast.parse(path.read_text())):
            for node in ast.walk(function) if isinstance(function, ast.FunctionDef) else ():
                if isinstance(node, ast.Import):
                    outside |= {alias.name.split(".")[0] for alias in node.names}
                elif isinstance(node, ast.ImportFrom) and node.level:
                    own.append((name, node.module))
                elif isinstance(node, ast.ImportFrom):
                    outside.add(node.module.split(".")[0])
    assert "torch" in outside
    assert outside <= OPTIONAL
    assert own == [("_ops.coerce", "join")]


def test_numpy_work_imports_no_framework():
    output = run_code(f"""
        import sys
        import batchtree as bt
        b = bt.collate([{{"x": [1.0]}}, {{"x": None}}])
        repr(bt.cat([b, b * 2])[[1, 0]]), bt.to_list(b), bt.spec_of(b), b == b
        print(sorted({OPTIONAL} & set(sys.modules)))
    """)
    assert output == "[]\n"


@pytest.mark.parametrize("order", ["{ours}\n{theirs}", "{theirs}\n{ours}"], ids=["first", "last"])
def test_registration_in_either_import_order(order):
    ours = (
        "import importlib.util, batchtree as bt\n"
        "class Step(bt.TypedBatch):\n    x: object\n"
        "b = bt.Batch(s=Step(x=[1]), r=bt.pad([[2]]), t=bt.Static(3))\n"
        "assert importlib.util.find_spec('torch').origin"
    )
    check = (
        "\nprint(len(jax.tree.leaves(b)), len(torch.utils._pytree.tree_leaves(b)))"
        "\nbt.register(); bt.register()"
        "\nprint(jax.jit(lambda b: b * 2)(b).s.x, type(torch.__loader__).__name__)"
    )
    output = run_code(order.format(ours=ours, theirs="import jax.numpy, torch.nn") + check)
    assert output == "3 3\n[2] SourceFileLoader\n"


def test_to_torch_and_to_jax_import_their_library():
    output = run_code("""
        import batchtree as bt
        b = bt.to_jax(bt.to_torch({"x": [1]}))
        import jax
        print(jax.tree.leaves(b))
    """)
    assert output == "[Array([1], dtype=int32)]\n"


def test_names_that_load_at_their_first_use_act_as_the_others():
    output = run_code("""
        import pickle, sys, torch
        import batchtree as bt
        late = {"batchtree._io.datasets", "batchtree._display.describe"}
        print(bool(late & set(sys.modules)), set(bt.__all__) <= set(dir(bt)))
        shard = torch.compile(lambda b: bt.distributed.shard(b * 2), backend="eager")
        print(shard(bt.to_torch({"x": [1]})).x, hasattr(bt, "Data"))
        print(pickle.loads(b"cbatchtree\\nto_arrow\\n.").__module__)
        from batchtree import *
        print(Dataset.__module__, Dataset is bt.Dataset)
    """)
    assert output == "False True\ntensor([2]) False\nbatchtree\nbatchtree True\n"
