# Each target makes its own virtual environment, so a fresh machine needs only Python 3.11+ and make.
PYTHON ?= python3
# The torch that the project is developed on. The package itself accepts a range.
TORCH ?= torch==2.13.0

.PHONY: demo test test-frameworks test-oldest quick lint bench bench-smoke docs clean

demo: .venv-demo/ready
	.venv-demo/bin/python docs/examples/rollout.py

# With worksteal, neighbouring tests share what JAX has compiled, and no worker ends up idle.
test: .venv-test/ready
	.venv-test/bin/pytest -q -n auto --maxprocesses 4 --dist worksteal

# Other people's frameworks, in an environment of their own. It lacks what tests/conftest.py needs.
test-frameworks: .venv-frameworks/ready
	.venv-frameworks/bin/pytest -q -n 2 --dist loadfile --confcutdir tests/frameworks tests/frameworks

# The eager tests, on the oldest versions that pyproject.toml admits. Their wheels need Python 3.11
# or 3.12. That torch is a CUDA build of several GB, so .ci/run leaves this out.
test-oldest: .venv-oldest/ready
	.venv-oldest/bin/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal -p tests.oldest.plugin

# For use between commits. tests/conftest.py says what it leaves out.
quick: .venv-test/ready
	.venv-test/bin/pytest -q -n auto --maxprocesses 4 --dist worksteal --quick

lint: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy

bench: .venv-bench/ready
	.venv-bench/bin/python -m tests.benchmarks $(ARGS)

# Every case once, on small data: it shows that the benchmark runs, and that its contenders agree.
bench-smoke: .venv-bench/ready
	BENCH_SMOKE=1 .venv-bench/bin/python -m tests.benchmarks > /dev/null

docs: .venv-docs/ready
	.venv-docs/bin/mkdocs build --strict --config-file .mkdocs.yml

clean:
	rm -rf .venv-* site dist

.venv-oldest/ready: pyproject.toml tests/oldest/pins.py
	$(PYTHON) -m venv .venv-oldest
	$(PYTHON) tests/oldest/pins.py > .venv-oldest/pins.txt
	.venv-oldest/bin/python -m pip install --quiet --requirement .venv-oldest/pins.txt --editable '.[test]'
	touch $@

.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet '$(TORCH)' --editable '.[$*]'
	touch $@
