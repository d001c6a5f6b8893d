"""A tree as indented text, and in Graphviz's DOT language."""

import os
from pathlib import Path
from typing import IO, Any

from gputrees.explain.wording import TreeWording, check_count
from gputrees.model.nodes import NO_NODE

# Graphviz reads backslash escapes and HTML entities, even in a plain quoted label.
_DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})


def export_text(
    decision_tree: Any,
    *,
    feature_names: Any = None,
    class_names: Any = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int = 2,
    show_weights: bool = False,
) -> str:
    """A tree's rules, with each node's rows and impurity and each split's gain.

    The parameters are scikit-learn's. Names are by default those that `fit` saw. Nodes below
    `max_depth` are left out, with a note that says so; None prints the whole tree.
    """
    check_count(spacing, "spacing", 1)
    tree = TreeWording(decision_tree, max_depth, feature_names, class_names, decimals)
    nodes, lines = tree.nodes, []

    def add_line(depth: int, text: str) -> None:
        lines.append(f"|{' ' * spacing}" * depth + f"|{'-' * spacing} {text}")

    for node in tree.shown:
        parent, depth = nodes.parent[node], nodes.depth[node]
        figures = ", ".join(f"{name} = {text}" for name, text in tree.statistics(node))
        if parent == NO_NODE:
            lines.append(f"root  [{figures}]")
        else:
            add_line(depth - 1, f"{tree.condition(parent, left=node == parent + 1)}  [{figures}]")
        if not tree.children(node):
            kind, answer = tree.answer(node)
            has_weights = show_weights and kind == "class"
            weights = f"weights: {tree.class_weights(node)} " if has_weights else ""
            note = f"  ({tree.cut_note(node)})" if tree.is_cut(node) else ""
            add_line(depth, f"{weights}{kind}: {answer}{note}")
    return "\n".join(lines) + "\n"


def export_graphviz(
    decision_tree: Any,
    out_file: str | os.PathLike[str] | IO[str] | None = None,
    *,
    max_depth: int | None = 10,
    feature_names: Any = None,
    class_names: Any = None,
    label: str = "all",
    filled: bool = False,
    leaves_parallel: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rotate: bool = False,
    rounded: bool = False,
    special_characters: bool = False,
    precision: int = 3,
    fontname: str = "helvetica",
) -> str | None:
    """A tree in the DOT language: written to `out_file` or, without one, returned.

    The parameters are scikit-learn's, but `max_depth` is 10 unless None asks for the whole tree.
    Names are always plain text, so `special_characters` changes nothing.
    """
    tree = TreeWording(decision_tree, max_depth, feature_names, class_names, precision)
    colors = tree.fill_colors() if filled else dict.fromkeys(tree.shown, "white")
    style, font = "filled, rounded" if rounded else "filled", _quoted(fontname)
    lines = [
        "digraph Tree {",
        f"graph [rankdir={'LR' if rotate else 'TB'}, ordering=out];",
        f'node [shape=box, style="{style}", fontname={font}];',
        f"edge [fontname={font}];",
    ]
    for node in tree.shown:
        box = tree.box(
            node, label=label, impurity=impurity, node_ids=node_ids, proportion=proportion
        )
        text = _quoted("\n".join(box))
        lines.append(f'{node} [label={text}, fillcolor="{colors[node]}"];')
        for child, answer in zip(tree.children(node), ("yes", "no"), strict=False):
            lines.append(f'{node} -> {child} [label=" {answer}"];')
    if leaves_parallel:
        ends = "; ".join(str(node) for node in tree.shown if not tree.children(node))
        lines.append(f"{{rank=same; {ends}}};")
    source = "\n".join([*lines, "}\n"])

    if out_file is None:
        return source
    if isinstance(out_file, str | os.PathLike):
        Path(out_file).write_text(source, encoding="utf-8")
    else:
        out_file.write(source)
    return None


def _quoted(text: str) -> str:
    return f'"{text.translate(_DOT_ESCAPES)}"'
