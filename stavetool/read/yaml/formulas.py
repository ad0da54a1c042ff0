"""The keys that hold formulas: `model`, `derived` and `relations`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from stavetool.read.fields import Reader
from stavetool.read.nodes import Node, Scalar
from stavetool.read.numbers import shown
from stavetool.read.yaml.parts import Part
from stavetool.table import Relation

_SUPERSCRIPT_E = re.compile(r"\be\s*(\^|\*\*)")


@dataclass(frozen=True)
class Typed:
    """A formula, or a function's signature, and where it stands."""

    reader: Reader
    node: Node
    text: str
    names: tuple[str, ...]  # x too, in order of first appearance

    def error(self, message: str) -> None:
        self.reader.error(self.node, message)


def names_of(text: str) -> tuple[str, ...]:
    """Raises FormulaError, which is a ValueError."""
    from stavetool.formula import parse

    return tuple(dict.fromkeys(item for item in parse(text).postfix if isinstance(item, str)))


def expanded(names: Iterable[str], derived: Mapping[str, Iterable[str]]) -> list[str]:
    """The names in order, each derived one followed by those that it is made of."""
    found: dict[str, None] = {}
    pending = list(names)[::-1]
    while pending:
        if (name := pending.pop()) not in found:
            found[name] = None
            pending += list(derived.get(name, ()))[::-1]
    return list(found)


def read_formula(
    reader: Reader, node: Node, what: str, start: int = 0, stop: int | None = None
) -> Typed | None:
    """The formula in this stretch of the node's text, or None if it is not valid."""
    from stavetool.formula import FormulaError

    if not isinstance(node, Scalar):
        reader.error(node, f"{what} must be a formula; write, say, `a + b*x`")
        return None
    text = node.text[start:stop]
    try:
        names = names_of(text)
    except FormulaError as error:
        # A quotation mark shifts the formula by one; --model has no line, so its message gives the column.
        at = Scalar("", node.line, node.column + node.quoted + start + error.column - 1)
        reader.error(at, f"in {what}{'' if node.line else f', at column {error.column}'}: {error}")
        return None
    if _SUPERSCRIPT_E.search(text) and what == "the model":
        reader.warn(node, "e is a parameter here, not 2.718; for the exponential, write exp(...)")
    return Typed(reader, node, text.strip(), names)


def model_parameters(reader: Reader, node: Scalar) -> tuple[str, ...] | None:
    """The parameters of a formula in x, or None if it is not valid."""
    if (model := read_formula(reader, node, "the model")) is None:
        return None
    if "x" not in model.names:
        question_constant(model)
    return tuple(name for name in model.names if name != "x")


def question_constant(model: Typed) -> None:
    """A model without x is legal, but beyond a plain constant it is seldom meant."""
    reader, node, names = model.reader, model.node, model.names
    cause = "x never appears in the model"
    joined = [name for name in names if re.fullmatch(r"\w+x\d?|x\w+", name)]
    name = min(joined, key=len, default="")
    short = 0 < len(name) <= 3  # flux and xsec are words
    if "X" in names:
        reader.error(node, "the model has X but no x; the position is x, in lower case")
    elif name and (short or len(names) > 1):
        product = re.sub(r"(?<=.)x(?=\d?$)", "*x", name) if name[0] != "x" else f"x*{name[1:]}"
        product = re.sub(r"(?<![^*])x\*?(\d)$", r"x^\1", product)
        report = reader.error if short and len(names) > 1 else reader.warn
        report(node, f"{cause}, as {shown(name)} is read as one parameter; did you mean {shown(product)}?")
    elif len(names) > 1:
        reader.warn(node, f"{cause}, so it is the same at every point; call the position x")


def read_derived(top: Part) -> dict[str, Typed] | None:
    """None if one is faulty, so that the parameters cannot be known."""
    derived: dict[str, Typed] = {}
    sound = True
    for part in top.walk():
        reader = part.reader
        for name, (key, node) in reader.entries(part.fields.get("derived"), "derived", str.strip).items():
            formula = read_formula(reader, node, f"the formula of {shown(name)}")
            if not _is_name(name):
                mend = "use letters, digits and _, and not the name of a function or pi"
                reader.error(key, f"{shown(name)} could not be used in a formula; {mend}")
            elif formula is not None:
                kept = derived.setdefault(name, formula)
                if (
                    kept.text.replace(" ", "") != formula.text.replace(" ", "")
                    and kept.reader is not top.reader
                ):
                    mend = "rename one, or define it in the including file"
                    reader.error(key, f"{kept.reader.path} defines {shown(name)} in another way; {mend}")
                continue
            sound = False
    try:
        TopologicalSorter({name: formula.names for name, formula in derived.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        cause = f"{shown(cycle[0])} is defined through itself, in the cycle {' → '.join(cycle)}"
        derived[cycle[0]].error(f"{cause}; write it with parameters, or move the equation to relations")
        return None
    return derived if sound else None


def _is_name(text: str) -> bool:
    try:
        return names_of(text) == (text,)
    except ValueError:
        return False


def read_relations(top: Part) -> dict[Relation, Typed] | None:
    relations: dict[frozenset[str], tuple[Relation, Typed]] = {}
    sound = True
    for part in top.walk():
        reader, given = part.reader, part.fields.get("relations")
        for node in [given] if isinstance(given, Scalar) and given.text else reader.items(given, "relations"):
            text = node.text if isinstance(node, Scalar) else ""
            signs = list(re.finditer("==?", text))
            if len(signs) != 1 or re.search("[<>≤≥]", text):
                mend = "write, say, B1 + B2 = 1; a bound is a parameter's min or max"
                reader.error(node, f"a relation is an equation with one =; {mend}")
                sound = False
                continue
            left = read_formula(reader, node, "this relation", 0, signs[0].start())
            right = read_formula(reader, node, "this relation", signs[0].end())
            if left is None or right is None:
                sound = False
                continue
            # Each experiment's file may state the same equation, which is still one.
            relations.setdefault(
                frozenset(side.text.replace(" ", "") for side in (left, right)),
                (
                    Relation(left.text, right.text, reader.place(node)),
                    Typed(reader, node, text, left.names + right.names),
                ),
            )
    return dict(relations.values()) if sound else None
