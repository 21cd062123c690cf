"""Running the examples of a page of the manual, in order."""

import doctest
import re
import sys
import types

from .processes import ROOT

BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```", re.MULTILINE | re.DOTALL)
#: These import packages that only `make test-frameworks` has.
FRAMEWORK_PAGES = [ROOT / "docs/frameworks.md", ROOT / "docs/migrating.md"]


def run_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")  # torch.compile imports the module of what it traces.
    monkeypatch.setitem(sys.modules, "example", module)
    names = vars(module)
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        test = doctest.DocTestParser().get_doctest(code, names, page.name, None, 0)
        test.globs = names  # Not a copy, so that later blocks see what this one defines.
        result = doctest.DocTestRunner(verbose=False).run(test, clear_globs=False)
        assert (result.failed, result.attempted > 0) == (0, True)
