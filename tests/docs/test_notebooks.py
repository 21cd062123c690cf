"""Every notebook runs from top to bottom, and is committed with clean outputs."""

import os
import re
import sys

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from nbclient import NotebookClient

from ..processes import ROOT

NOTEBOOKS = ("tour", "rollout", "compiled", "corpus")


class ThisInterpreter(KernelSpecManager):
    """Ignores installed kernels, which may belong to another environment."""

    def get_kernel_spec(self, kernel_name):
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=argv, language="python")


def read(name):
    return nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)


def execute(notebook, folder):
    manager = AsyncKernelManager(
        kernel_spec_manager=ThisInterpreter(),
        ip="127.0.0.1",
        connection_file=str(folder / "kernel.json"),
    )
    env = {**os.environ, "PYTHONPATH": str(ROOT), "IPYTHONDIR": str(folder)}
    env.pop("MPLBACKEND", None)  # The kernel then draws inline.
    client = NotebookClient(notebook, manager, timeout=300, record_timing=False)
    return client.execute(cwd=str(folder), env=env, cleanup_kc=True)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def formats(notebook):
    """What each cell shows. A warning or an error would be one more kind."""
    return [
        {kind for out in cell.outputs for kind in out.get("data") or [out.get("name", "error")]}
        for cell in code_cells(notebook)
    ]


def test_every_notebook_is_listed():
    assert {path.stem for path in (ROOT / "notebooks").glob("*.ipynb")} == set(NOTEBOOKS)


@pytest.mark.slow
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_it_runs_and_shows_what_was_committed(name, tmp_path):
    assert formats(execute(read(name), tmp_path)) == formats(read(name))


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_committed_outputs_are_clean(name):
    notebook = read(name)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    shown = set().union(*formats(notebook))
    assert {"text/html"} <= shown <= {"text/html", "text/plain", "image/png", "stdout"}
    text = nbformat.writes(notebook)
    assert len(text) < 200_000
    assert not re.search(r"/(tmp|home|root|Users)/|site-packages", text)
