"""Checks that includes under src/ and imports under python/ go one way. Usage: check_layers.py [ROOT]"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A subpackage may import those on later lines, and none on its own line.
PYTHON_LAYERS = [
    {"_boot"},
    {"__init__"},
    {"_api"},
    {"_launch"},
    {"_trial", "_check", "_bench", "_doctor", "_trackers"},
    {"_recipe", "_sandbox"},
    {"_recorder"},
    {"_devices"},
    {"_guest"},
    {"_probe"},
]
# The probe lives in the user's process, so it takes only small parts of these, and links to the last three alone.
PROBE_INCLUDES = {"base", "wire", "loops", "trace"}


def allowed_includes(root: Path) -> dict[str, set[str]]:
    """By folder: base, and what its torchpulse_library() names. Only earlier ones count, so there is no circle."""
    allowed: dict[str, set[str]] = {}
    for line in re.findall(r"^torchpulse_library\(([^)]*)\)", (root / "CMakeLists.txt").read_text(), re.MULTILINE):
        name, *uses = line.split()
        allowed[name] = {"base", *(used for used in uses if used in allowed)}
    return {**allowed, "cli": set(allowed), "probe": PROBE_INCLUDES}


def include_faults(root: Path) -> Iterator[str]:
    allowed = allowed_includes(root)
    folders = {path.name for path in (root / "src").iterdir() if path.is_dir()}
    for folder in sorted(folders - allowed.keys()):
        yield f"src/{folder} has no torchpulse_library() in CMakeLists.txt"
    for folder in sorted(folders & allowed.keys()):
        for path in sorted(path for path in (root / "src" / folder).rglob("*") if path.suffix in (".h", ".cpp")):
            for number, line in enumerate(path.read_text().splitlines(), 1):
                include = re.match(r'\s*#\s*include\s*["<]([^/">]+)/', line)
                if include and include[1] in (folders | {".."}) - allowed[folder] - {folder}:
                    yield f"{path.relative_to(root)}:{number}: {folder}/ may not include {include[1]}/"


def imported_names(node: ast.AST, package: tuple[str, ...]) -> Iterator[list[str]]:
    if isinstance(node, ast.Import):
        yield from (alias.name.split(".") for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        start = list(package[: len(package) + 1 - node.level]) if node.level else []
        module = node.module.split(".") if node.module else []
        yield from ([*start, *module, alias.name] for alias in node.names)


def import_faults(root: Path) -> Iterator[str]:
    depth = {name: index for index, layer in enumerate(PYTHON_LAYERS) for name in layer}
    for path in sorted((root / "python" / "torchpulse").rglob("*.py")):
        parts = path.relative_to(root / "python").with_suffix("").parts
        own = parts[1]
        if own not in depth:
            yield f"{path.relative_to(root)}: {own} is not in PYTHON_LAYERS"
            continue
        for node in ast.walk(ast.parse(path.read_text(), path)):
            for name in imported_names(node, parts[:-1]):
                # A name that is no subpackage is one of the public calls.
                used = name[1] if len(name) > 1 and name[1] in depth else "__init__"
                if name[0] == "torchpulse" and used != own and depth[used] <= depth[own]:
                    yield f"{path.relative_to(root)}:{getattr(node, 'lineno', 0)}: {own} may not import {used}"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]
    faults = [*include_faults(root), *import_faults(root)]
    if faults:
        print(*faults, "Move what is shared to a lower layer; docs/architecture.md shows them.", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
