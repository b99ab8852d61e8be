"""What torchpulse relies on in PyTorch, read from its own source so that no list can go stale."""

import ast
import functools
import re

_STRING = r'"((?:[^"\\]|\\.)*)"'
_RELEASE = r"\s*(kAlways|std::nullopt|Release\{[^}]*\})"
_ASKS_FIRST = {"hasattr", "getattr", "_ask", "around_if_present"}
_PATCHES = {"wrap", "set", "around", "_intercept", "replace_class"}


def release_in(text):
    return tuple(map(int, re.findall(r"\d+", text))) or None


def constant(root, name):
    return release_in(re.search(rf"Release {name} = (.*);", cpp(root))[1])


@functools.cache
def cpp(root, folder="src"):
    return "\n".join(path.read_text() for path in sorted((root / folder).rglob("*")) if path.suffix in (".cpp", ".h"))


@functools.cache
def _trees(root):
    return [ast.parse(path.read_text()) for path in sorted((root / "python").rglob("*.py"))]


def _is_text(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _called(node):
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""


def _path(node, imported):
    """The dotted path into PyTorch that an expression spells, if any."""
    if isinstance(node, ast.Name):
        return imported.get(node.id)
    if isinstance(node, ast.Attribute):
        owner = _path(node.value, imported)
        return "torch" if node.attr == "torch" and not owner else owner and f"{owner}.{node.attr}"
    return None


@functools.cache
def paths(root):
    """Two sets of dotted paths: those that the Python uses as they are, and those for which it asks first."""
    needed, optional = set(), set()
    for tree in _trees(root):
        nodes = list(ast.walk(tree))
        imported, used, asked = {"torch": "torch"}, set(), set()
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "torch":
                imported |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
        for node in nodes:
            used.add(_path(node, imported))
            if _is_text(node) and re.fullmatch(r"torch(\.\w+)*\._\w+(\.\w+)*", node.value):
                optional.add(node.value)  # a module to hook if the script imports it
            if isinstance(node, ast.Tuple) and len(node.elts) > 1 and all(map(_is_text, node.elts[:2])):
                module, inside = (part.value for part in node.elts[:2])  # a table's row, unless it lists packages
                if re.fullmatch(r"torch(\.\w+){2,}", f"{module}.{inside}") and not inside.startswith("torch"):
                    optional.add(f"{module}.{inside}")
            if _called(node) == "_replace" and node.args and (owner := _path(node.args[0], imported)):
                optional.update(f"{owner}.{keyword.arg}" for keyword in node.keywords if keyword.arg)
            if _called(node) in _ASKS_FIRST | _PATCHES and len(node.args) > 1 and _is_text(node.args[1]):
                if owner := _path(node.args[0], imported):
                    (asked if _called(node) in _ASKS_FIRST else used).add(f"{owner}.{node.args[1].value}")
        used = (used | set(imported.values())) - {None}
        behind_a_question = {path for path in used if any(f"{path}.".startswith(f"{one}.") for one in asked)}
        needed |= used - behind_a_question
        optional |= asked | behind_a_question
    return needed, optional - needed


@functools.cache
def private_names(root):
    """Likewise for the private attributes of other objects, such as a DataLoader's, in the Python and in the probe."""
    needed, optional, own = set(re.findall(r'"(_[a-z]\w+)"', cpp(root, "src/probe"))), set(), {"_probe"}
    for tree in _trees(root):
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute):
                is_own = isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
                (own if is_own else needed).add(node.attr)
            elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
                own.add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                own.add(node.id)
            elif _called(node) in _ASKS_FIRST | _PATCHES and len(node.args) > 1 and _is_text(node.args[1]):
                (needed if _called(node) in _PATCHES else optional).update(node.args[1].value.split("."))
    own |= {path.stem for path in (root / "python").rglob("*")}

    def private(names):
        return {name for name in names - own if re.fullmatch(r"_[A-Za-z]\w+", name) and "torchpulse" not in name}

    return private(needed - optional), private(optional)


def hooked_methods(root):
    """The built-in methods whose C function the probe replaces on a Mac."""
    source = (root / "python/torchpulse/_recorder/hooks.py").read_text()
    of_tensors = re.findall(r'^    \("(\w+)", "(?:read|move|copy)", "\w+"\),$', source, re.MULTILINE)
    return {*of_tensors, *re.findall(r'_intercept\(torch, "[\w.]*\.(run_backward|_mps_\w+)"', source)}


@functools.cache
def messages(root):
    """The phrases that are looked for in PyTorch's errors and warnings."""
    lists = re.findall(r"(?:contains_any\([^,(){]*message, |says\(|signs = )\{(.*?)\}", cpp(root), re.DOTALL)
    found = {text for phrases in lists for text in re.findall(_STRING, phrases)}
    for tree in _trees(root):
        patterns = [node.args[0] for node in ast.walk(tree) if _called(node) == "compile" and node.args]
        for pattern in patterns:
            if _is_text(pattern) and "MPS" in pattern.value:
                found.update(re.split(r"\(.*?\)", pattern.value))
    return found


def variables(root):
    return set(re.findall(r"\bPYTORCH_\w*MPS_[A-Z_]*[A-Z]\b", cpp(root)))


def limits(root, tables="kLimits|kHabits"):
    """The rows of check's tables, as (names, since, lifted, message)."""
    text = "".join(re.findall(rf"(?:{tables})\[\] = \{{(.*?)\n\}};", cpp(root, "src/check"), re.DOTALL))
    rows = re.findall(rf"\{{{_STRING},{_RELEASE},{_RELEASE},\s*{_STRING}", text)
    assert len(rows) == text.count('\n    {"'), "a row has a form that this cannot read"
    return [(names, release_in(since) or (0,), release_in(lifted), message) for names, since, lifted, message in rows]


def oldest_macos(root, release):
    table = re.search(r"kMacosNeeds\[\] = (.*?);", cpp(root, "src/knowledge"), re.DOTALL)[1]
    rows = [release_in(row) for row in re.findall(r"\{\{\d[^}]*\}, \{[^}]*\}\}", table)]
    return max(row[2:] for row in rows if row[:2] <= release)
