"""Generate docs/reference.md from the signatures and docstrings of the public names.

Run `python docs/generate_reference.py` after changing one. The source is parsed, not imported, so that annotations
appear as they are written.
"""

import ast
import copy
import importlib.util
import re
from collections.abc import Iterator
from functools import cache
from inspect import cleandoc
from itertools import zip_longest
from pathlib import Path

from docstring_parser import DocstringStyle, parse

REFERENCE_PATH = Path(__file__).with_name("reference.md")
MAX_SIGNATURE_LENGTH = 100
PAGE_HEADER = """# Python reference

Every public name, as `mmea.NAME`. The modules behind these names are private, except `mmea.testing`
([testing a plugin](plugins.md#testing-one)). A class also has the members of its base classes.

`python docs/generate_reference.py` generates this page from the docstrings."""
NAMES_BY_SECTION = {
    "Commands": (
        "align cluster update Lookup fit evaluate predict explain sweep report tune load_model TrainedModel "
        "data recipes plugins Run MMEAError"
    ),
    "Components and recipes": (
        "Options Component positive not_negative share hookimpl Components Registry Recipe load_recipe Data "
        "Published Download"
    ),
    "Graphs": (
        "Graph GraphPair Indices Links no_links Split Dataset unlinked fold_text chained positions Features "
        "Featurizer Reader GraphReader LinkReader Statements Table Verdicts ForeignKey with_names name_rank "
        "picture_files open_picture Writer Findings Reasons compute_fingerprints encode_attribute "
        "restrict_fingerprint find_numbered_records FingerprintIndex FORMULA"
    ),
    "Matching": (
        "Task Matcher EmbeddingMatcher State Device Scores SparseScores Similarity Pairs mutual_best Reopened "
        "Addition Source Witness Anchors Rows Measures"
    ),
    "Training": (
        "Encoder Imputer Augmentation Fusion Loss Weighting Context Terms Schedule Stage Seeds Moment Sampler "
        "Batch Optimiser AdamW Curve Embeddings View Views Provided concatenate presence unit rounded "
        "info_nce distillation InBatch Logits resolve Backend TorchBackend Edges choose_device"
    ),
    "Support": ("unknown progress stream cache_folder read_arrays write_arrays refuse_beyond_memory release_memory"),
}
"""The space-separated public names of each section, in page order."""


@cache
def parse_module(module_name: str) -> list[ast.stmt]:
    """Return the top-level statements of the module `module_name`."""
    return ast.parse(Path(importlib.util.find_spec(module_name).origin).read_text(encoding="utf-8")).body


def iterate_definitions(statements: list[ast.stmt]) -> Iterator[tuple[str, ast.stmt, str]]:
    """Yield (name, node, docstring) for each public function, class and variable that `statements` define."""
    for node, next_node in zip_longest(statements, statements[1:]):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                docstring = ast.get_docstring(node) or ""
            case (
                ast.Assign(targets=[ast.Name(id=name)])
                | ast.AnnAssign(target=ast.Name(id=name))
                | ast.TypeAlias(name=ast.Name(id=name))
            ):
                has_docstring = isinstance(next_node, ast.Expr) and isinstance(next_node.value, ast.Constant)
                docstring = cleandoc(next_node.value.value) if has_docstring else ""
            case _:
                continue
        if not name.startswith("_") or name in ("__init__", "__call__"):
            yield name, node, docstring


def find_definition(module_name: str, name: str) -> tuple[str, ast.stmt, str] | None:
    """Return (module, node, docstring) for `name` in `module_name`, following imports within mmea, or None."""
    statements = parse_module(module_name)
    for defined_name, node, docstring in reversed(list(iterate_definitions(statements))):
        if defined_name == name:
            return module_name, node, docstring
    for node in statements:
        is_mmea_import = isinstance(node, ast.ImportFrom) and node.module.startswith("mmea.")
        if is_mmea_import and any(alias.name == name for alias in node.names):
            return find_definition(node.module, name)
    return None


def collect_members(module_name: str, node: ast.stmt) -> dict[str, tuple[ast.stmt, str]]:
    """Return (node, docstring) by name for the members of the class `node`, and of bases that have no entry."""
    if not isinstance(node, ast.ClassDef):
        return {}
    public_names = " ".join(NAMES_BY_SECTION.values()).split()
    members = {}
    for base_name in map(ast.unparse, node.bases):
        if base_name not in public_names and (definition := find_definition(module_name, base_name)):
            base_module, base_node, _ = definition
            members |= collect_members(base_module, base_node)
    return members | {name: (member, docstring) for name, member, docstring in iterate_definitions(node.body)}


def format_signature(node: ast.stmt) -> str:
    """Return the declaration of `node` on one line, without decorators, body or `self`."""
    if isinstance(node, ast.ClassDef):
        bases = ", ".join(map(ast.unparse, node.bases))
        return f"class {node.name}({bases})" if bases else f"class {node.name}"
    if isinstance(node, ast.AnnAssign) and isinstance(node.value, ast.Call):
        # A field declaration is reduced to its default.
        keywords = {keyword.arg: ast.unparse(keyword.value) for keyword in node.value.keywords}
        default = f"{keywords['factory']}()" if "factory" in keywords else keywords.get("default")
        if default or ast.unparse(node.value.func) == "attrs.field":
            declaration = f"{ast.unparse(node.target)}: {ast.unparse(node.annotation)}"
            return f"{declaration} = {default}" if default else declaration
    if not isinstance(node, ast.FunctionDef):
        return ast.unparse(node)
    returns = ast.unparse(node.returns) if node.returns else "Any"
    if {"property", "cached_property"} & set(map(ast.unparse, node.decorator_list)):
        return f"{node.name}: {returns}"
    arguments = copy.copy(node.args)
    arguments.args = [argument for argument in arguments.args if argument.arg not in ("self", "cls")]
    return f"{node.name}({ast.unparse(arguments)}) -> {returns}"


def wrap_signature(signature: str) -> str:
    """Break `signature` before parameter names, into lines of at most MAX_SIGNATURE_LENGTH where possible."""
    first_part, *other_parts = re.split(r"(?<=,) (?=\*|\w+:)", signature)
    lines = [first_part]
    for part in other_parts:
        if len(lines[-1]) + len(part) < MAX_SIGNATURE_LENGTH:
            lines[-1] += f" {part}"
        else:
            lines.append(f"    {part}")
    return "\n".join(lines)


def split_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the prose of `docstring`, and the descriptions of its `Args:` section by name."""
    parsed = parse(docstring, DocstringStyle.GOOGLE)
    return (parsed.description or "").strip(), {item.arg_name: item.description for item in parsed.params}


def format_list_item(declaration: str, description: str) -> str:
    """Return a one-line Markdown list item for `declaration` and its `description`, which may be empty."""
    return f"- `{declaration}`: {' '.join(description.split())}".removesuffix(": ")


def render_entry(name: str) -> str:
    """Return the Markdown for the public `name`: its signature, docstring, parameters and members."""
    definition = find_definition("mmea", name)
    if definition is None:
        raise LookupError(f"NAMES_BY_SECTION lists '{name}', which mmea does not export")
    module_name, node, docstring = definition
    prose, descriptions = split_docstring(docstring)
    member_items = []
    for member_name, (member, member_docstring) in collect_members(module_name, node).items():
        option_description = descriptions.pop(member_name, "")
        member_items.append(format_list_item(format_signature(member), member_docstring or option_description))
    items = [format_list_item(*parameter) for parameter in descriptions.items()] + member_items
    blocks = [f"### `{name}`", f"```python\n{wrap_signature(format_signature(node))}\n```", prose, "\n".join(items)]
    return "\n\n".join(filter(None, blocks))


def render_reference() -> str:
    """Return the content of the reference page."""
    blocks = [PAGE_HEADER]
    for title, names in NAMES_BY_SECTION.items():
        blocks += [f"## {title}", ", ".join(f"`{name}`" for name in names.split())]
        blocks += map(render_entry, names.split())
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), encoding="utf-8")
