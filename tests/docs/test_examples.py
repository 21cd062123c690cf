"""The scripts in docs/examples run, and do what they say."""

import re
import runpy

import numpy as np
import pytest

import batchtree as bt

from ..processes import ROOT, run_python

EXAMPLES = ROOT / "docs/examples"


def figures(script, label):
    line = run_python(EXAMPLES / script).split(label)[1]
    return [float(number) for number in re.findall(r"\d+\.\d+", line)]


@pytest.mark.slow
def test_the_demo_learns():
    # The script itself checks each episode's return against Gymnasium's.
    first, last = figures("rollout.py", "Mean return:")
    assert last > 3 * first


@pytest.mark.slow
def test_the_sequence_model_learns():
    assert figures("sequences.py", "accuracy:")[0] > 0.85


@pytest.mark.slow
def test_the_compiled_step_learns():
    first, last = figures("compiled_step.py", "Loss:")
    assert last < first / 100


def test_advantages_equal_their_definition(capsys):
    script = runpy.run_path(str(EXAMPLES / "advantages.py"), run_name="__main__")
    assert "advantage" in capsys.readouterr().out
    rng = np.random.default_rng(1)
    reward, value, done = rng.random((9, 2)), rng.random((10, 2)), rng.random((9, 2)) < 0.3
    discount, decay = script["DISCOUNT"], script["DISCOUNT"] * script["TRACE_DECAY"]
    error = reward + discount * value[1:] * ~done - value[:-1]
    expected = [
        [
            sum(decay ** (u - t) * error[u, n] for u in range(t, 9) if not done[t:u, n].any())
            for n in range(2)
        ]
        for t in range(9)
    ]
    steps = bt.to_jax(script["Steps"](reward=reward, value=value[:-1], done=done))
    result = script["with_advantages"](steps, bt.to_jax(value[-1]))
    np.testing.assert_allclose(result.advantage, expected, atol=1e-5)
