"""Tab completion, through IPython's own completer."""

import pytest
from IPython.core.completer import IPCompleter, provisionalcompleter

import batchtree as bt


@pytest.fixture(params=[True, False], ids=["jedi", "plain"])
def complete(request, tmp_path, monkeypatch):
    monkeypatch.setattr("jedi.settings.cache_directory", str(tmp_path))
    b = bt.Batch(
        {"two words": [1], "items": [1]},
        obs={"pos": [1.0], "vel": [2.0]},
        steps=bt.pad([bt.Batch(reward=[1.0])]),
    )
    names = {"b": b, "steps": b.steps, "stats": bt.describe(b)}
    completer = IPCompleter(namespace=names, use_jedi=request.param)
    # These two need a running shell.
    completer.disable_matchers = [
        "IPCompleter.magic_matcher",
        "IPCompleter.custom_completer_matcher",
    ]

    def run(text):
        with provisionalcompleter():
            return {text[: c.start] + c.text for c in completer.completions(text, len(text))}

    return run


def test_attributes(complete):
    assert {"b.obs", "b.steps", "b.shape", "b.keys"} <= complete("b.")
    assert complete("b.o") == {"b.obs"}
    assert complete("b.tw") == set()
    assert complete("steps.le") == {"steps.lengths"}


# Without Jedi, IPython declines to look through any class that has a `__getattr__`.
@pytest.mark.parametrize("complete", [True], indirect=True, ids=["jedi"])
def test_nested_attributes(complete):
    assert complete("b.obs.v") == {"b.obs.vel"}


def test_keys(complete):
    paths = ["items", "obs", "obs.pos", "obs.vel", "steps", "steps.reward", "two words"]
    assert complete('b["') == {f'b["{path}' for path in paths}
    assert complete('b["obs.p') == {'b["obs.pos'}
    assert complete('steps["r') == {'steps["reward'}
    assert complete('stats["obs.v') == {'stats["obs.vel'}
