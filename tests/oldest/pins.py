"""Print the oldest versions that pyproject.toml admits, as requirements for pip.

It runs before anything is installed, so it imports only the standard library.
"""

import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"
#: The extras that users install. The others hold tools for working on the project.
EXTRAS = ("jax", "arrow", "demo")


def oldest_versions():
    """{package: version}, from requirements that must each read `package>=version`."""
    project = tomllib.loads(PYPROJECT.read_text("utf-8"))["project"]
    requirements = list(project["dependencies"])
    for extra in EXTRAS:
        requirements += project["optional-dependencies"][extra]
    return dict(requirement.split(">=") for requirement in requirements)


if __name__ == "__main__":
    for package, version in oldest_versions().items():
        print(f"{package}=={version}")
