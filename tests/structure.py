#!/usr/bin/env python3
"""Checks the shape of the crates: tests/structure.py [CRATE...]

No files of a crate use each other in a circle, and only folders named x86_64 hold x86 code.

A file uses another if it imports or names an item that the other defines. Names are followed through re-exports.
A parent uses the modules that it declares, so they may use nothing that it defines. Unit tests do not count.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

from harness import ROOT, argument_parser, chosen

TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])'
    | (?P<code>\w+ | :: | \.\. | \S)""",
    re.VERBOSE | re.DOTALL,
)
X86_ONLY = re.compile(r"\biced_x86\b|\b(?:global_|naked_)?asm !")
DEFINING = {"fn", "struct", "enum", "union", "trait", "type", "const", "static"}
TEST_ONLY = ["#", "[", "cfg", "(", "test", ")", "]"]
CHILD = "its child"

Segments = list[str]


@dataclass(eq=False)
class Module:
    file: Path
    parent: "Module | None"
    children: dict[str, "Module"] = field(default_factory=dict)
    items: set[str] = field(default_factory=set)
    imports: list[tuple[str, Segments]] = field(default_factory=list)
    mentions: list[Segments] = field(default_factory=list)

    def family(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.family()


def tokens_of(file: Path) -> list[str]:
    """Without comments and literals of text."""
    return [found["code"] for found in TOKEN.finditer(file.read_text()) if found["code"]]


def end_of_item(tokens: list[str], start: int) -> int:
    """Past the semicolon or the closing brace of what begins at `start`."""
    depth = 0
    for at in range(start, len(tokens)):
        depth += (tokens[at] in "{[(") - (tokens[at] in "}])")
        if depth < 0:
            return at
        if depth == 0 and tokens[at] in ";}":
            return at + 1
    return len(tokens)


def use_tree(tokens: list[str]) -> Iterator[tuple[str, Segments]]:
    """The name that each path of a `use` is given, which is `*` for a glob."""
    prefixes: list[Segments] = [[]]
    path: Segments = []
    for token in [*tokens, ","]:
        if token == "{":
            prefixes.append(prefixes[-1] + path)
        elif token not in ",}":
            path += [token] * (token != "::")
            continue
        elif path:
            whole = prefixes[-1] + path[: -2 if "as" in path else None]
            whole = whole[:-1] if whole[-1] in ("self", "*") else whole
            yield (whole[-1] if path[-1] == "self" else path[-1]), whole
        if token == "}":
            prefixes.pop()
        path = []


def parse(module: Module, tokens: list[str], folder: Path) -> Module:
    at = depth = 0
    while at < len(tokens):
        token, before, end = tokens[at], tokens[at - 1] if at else "", at + 1
        if token == "#" and tokens[at : at + len(TEST_ONLY)] == TEST_ONLY:
            end = end_of_item(tokens, at)
        elif token == "mod":
            name, end = tokens[at + 1], end_of_item(tokens, at)
            if tokens[at + 2] == "{":
                module.children[name] = parse(Module(module.file, module), tokens[at + 3 : end - 1], folder / name)
            for file in filter(Path.exists, [folder / f"{name}.rs", folder / name / "mod.rs"]):
                module.children[name] = parse(Module(file, module), tokens_of(file), folder / name)
        elif token == "use" and tokens[at + 1] != "<":
            end = tokens.index(";", at)
            imports = list(use_tree(tokens[at + 1 : end]))
            module.imports += imports
            module.mentions += [path for _, path in imports]
        elif token in DEFINING and depth == 0:
            module.items.add(tokens[at + 1 + (tokens[at + 1] == "mut")])
        elif token.isidentifier() and before not in (".", "::"):
            while tokens[end : end + 1] == ["::"] and tokens[end + 1].isidentifier():
                end += 2
            module.mentions.append(tokens[at:end:2])
        depth += (token == "{") - (token == "}")
        at = end
    return module


def resolve(module: Module, path: Segments, seen: frozenset[object] = frozenset()) -> tuple[Module, bool] | None:
    """The module that a path names or that defines its item, and whether it is an item. None for other crates."""
    if not path:
        return module, False
    name, rest = path[0], path[1:]
    if name == "self" or name == "crate" and not module.parent:
        return resolve(module, rest, seen)
    if name in ("crate", "super") and module.parent:
        return resolve(module.parent, path if name == "crate" else rest, seen)
    # A function may have the name of a module. A path that goes on means the module.
    if name in module.children and rest:
        return resolve(module.children[name], rest, seen)
    if name in module.items:
        return module, True
    if (module, name) in seen:
        return None
    seen |= {(module, name)}
    for imported, source in module.imports:
        if imported == name and (found := resolve(module, source, seen)):
            return found if found[1] else resolve(found[0], rest, seen)
    if name in module.children:
        return module.children[name], False
    globs = (resolve(module, source, seen) for imported, source in module.imports if imported == "*")
    return next(filter(None, (resolve(glob[0], path, seen) for glob in globs if glob and not glob[1])), None)


def circles(root: Path) -> Iterator[str]:
    uses: dict[Path, dict[Path, str]] = {}
    for module in parse(Module(root, None), tokens_of(root), root.parent).family():
        if module.parent and module.parent.file != module.file:
            uses.setdefault(module.parent.file, {})[module.file] = CHILD
        for path in module.mentions:
            found = resolve(module, path)
            if found and found[1] and found[0].file != module.file:
                uses.setdefault(module.file, {}).setdefault(found[0].file, "::".join(path))
    while True:
        try:
            TopologicalSorter(uses).prepare()
            return
        except CycleError as error:
            steps = list(pairwise(reversed(error.args[1])))
            lines = [f"  {user.relative_to(ROOT)} uses {uses[user][used]}" for user, used in steps]
            yield "\n".join(["a circle of modules:", *lines])
            # Cut the circle, by preference where a child uses its parent, to find the next one.
            user, used = min(steps, key=lambda step: uses[step[1]].get(step[0]) != CHILD)
            del uses[user][used]


def faults(crate: Path) -> Iterator[str]:
    for root in filter(Path.exists, [crate / "src/lib.rs", crate / "src/main.rs", *crate.glob("src/bin/*.rs")]):
        yield from circles(root)
    for file in sorted(path.relative_to(ROOT) for path in crate.glob("src/**/*.rs")):
        if "x86_64" not in file.parts and (found := X86_ONLY.search(" ".join(tokens_of(ROOT / file)))):
            yield f"{file}: `{found[0].replace(' ', '')}` belongs in a folder named x86_64"


def main() -> int:
    crates = {manifest.parent.name: manifest.parent for manifest in sorted(ROOT.glob("crates/*/Cargo.toml"))}
    parser = argument_parser(__doc__)
    parser.add_argument("crates", nargs="*", metavar="CRATE", help=", ".join(crates))
    found = [fault for name in chosen(parser, parser.parse_args().crates, crates) for fault in faults(crates[name])]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
