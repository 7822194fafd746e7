"""Checks that imports go one way: between the folders of src/, and between the files of each."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent


def code(path: Path) -> str:
    """Without comments and inline tests."""
    return re.sub(r"//.*", "", path.read_text().split("#[cfg(test)]\nmod tests {")[0])


def upward_imports() -> Iterator[str]:
    order = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    for path in ROOT.glob("src/*/**/*.rs"):
        own = path.relative_to(ROOT).parts[1]
        for other in set(re.findall(r"crate::(\w+)", code(path))) & set(order):
            if order.index(other) > order.index(own):
                yield f"{path.relative_to(ROOT)} imports from {other}/, which is below it"


def cycles() -> Iterator[str]:
    for index in ROOT.glob("src/*/**/mod.rs"):
        files = {path.stem: path for path in index.parent.glob("*.rs") if path != index}
        home = {name: name for name in files}
        for file, names in re.findall(r"use (\w+)::([^;]+);", code(index)):
            home |= dict.fromkeys(re.findall(r"\w+", names), file)
        imports = {
            file: {
                home[name]
                for used in re.findall(r"super::(\{[^;]*\}|\w+)", code(path))
                for name in re.findall(r"(?<!::)\b\w+", used)
                if home.get(name, file) != file
            }
            for file, path in files.items()
        }
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            yield f"{index.parent.relative_to(ROOT)} has a cycle: {' <- '.join(error.args[1])}"


if __name__ == "__main__":
    sys.exit("\n".join([*upward_imports(), *cycles()]) or 0)
