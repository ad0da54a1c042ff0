"""The grammar of a formula: Python's, cut down to arithmetic, and never evaluated by Python."""

import ast
import math
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stavetool.formula.compiled import Formula, Instruction
from stavetool.formula.operations import FUNCTIONS, PARTIALS
from stavetool.formula.tape import Function
from stavetool.table import suggestion

MAX_LENGTH = 2_000

_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_LOWERED = str.maketrans(_RAISED + "⁻", "0123456789-")
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<raised>⁻?[{_RAISED}]+)"
    rf"|(?P<name>[^\W\d{_RAISED}][^\W{_RAISED}]*)"
    r"|(?P<symbol>\*\*|[-+*/^(),−–×·⋅])"
    r"|\S"
)
_SPELLINGS = {"^": "**", "−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "π": "pi"}
_OPERATORS: dict[type, Function] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}
_ONLY_ARITHMETIC = "a model is arithmetic on x and parameters, nothing else"
_WIDTH = 3  # every token takes this many characters of the text that Python parses


class FormulaError(ValueError):
    """`column` counts from 1 in the formula's text."""

    def __init__(self, message: str, column: int) -> None:
        super().__init__(message, column)
        self.message, self.column = message, column

    def __str__(self) -> str:
        return self.message


class _Token(NamedTuple):
    kind: str  # number, name or symbol
    text: str
    column: int


@lru_cache(maxsize=256)
def parse(text: str) -> Formula:
    """Raises FormulaError, with the column, for anything but arithmetic on x and named parameters."""
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"the formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}", 1)
    tokens = _tokens(text)
    _check_neighbours(tokens)
    postfix = _postfix(_tree(tokens), tokens)
    names = dict.fromkeys(item for item in postfix if isinstance(item, str) and item != "x")
    return Formula(text, tuple(names), postfix)


def _tokens(text: str) -> list[_Token]:
    tokens = []
    for match in _TOKEN.finditer(text):
        word, column = match[0], match.start() + 1
        if match.lastgroup is None:
            mend = "; write only the right-hand side" if word == "=" else ""
            raise FormulaError(f"{word!r} is not allowed here: {_ONLY_ARITHMETIC}{mend}", column)
        if match.lastgroup == "raised":
            tokens += [_Token("symbol", "**", column), _Token("number", word.translate(_LOWERED), column)]
        else:
            tokens.append(_Token(match.lastgroup, _SPELLINGS.get(word, word), column))
    if not tokens:
        raise FormulaError("the formula is empty; write, say, a + b*x", 1)
    return tokens


def _check_neighbours(tokens: list[_Token]) -> None:
    """Name the common slips, for which Python would only say "invalid syntax"."""
    opened = []
    for before, token in zip([_Token("symbol", "+", 0), *tokens], tokens, strict=False):
        after_operand = before.kind != "symbol" or before.text == ")"
        starts_operand = token.kind != "symbol" or token.text == "("
        if after_operand and starts_operand and (before.kind, token.text) != ("name", "("):
            if before.text in FUNCTIONS:
                raise FormulaError(f"{before.text} is a function; write {before.text}(...)", before.column)
            message = (
                f"an operator is missing between {before.text!r} and {token.text!r}; write * to multiply"
            )
            raise FormulaError(message, token.column)
        if not after_operand and not starts_operand and token.text not in ("+", "-"):
            raise FormulaError(f"a number or a name is missing before {token.text!r}", token.column)
        if token.text == "(":
            opened.append(token)
        elif token.text == ")":
            if not opened:
                raise FormulaError("this ')' closes nothing; remove it or add '('", token.column)
            opened.pop()
    if tokens[-1].kind == "symbol" and tokens[-1].text != ")":
        raise FormulaError(f"a number or a name is missing after {tokens[-1].text!r}", tokens[-1].column)
    if opened:
        raise FormulaError("this '(' is never closed; add ')'", opened[-1].column)


def _tree(tokens: list[_Token]) -> ast.expr:
    # Python sees `_` for every operand, so keywords can be names and no literal is ever evaluated.
    skeleton = "".join((token.text if token.kind == "symbol" else "_").ljust(_WIDTH) for token in tokens)
    try:
        return ast.parse(skeleton, mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise FormulaError("the formula is nested too deeply; simplify it", 1) from None


def _postfix(tree: ast.expr, tokens: list[_Token]) -> tuple[Instruction, ...]:
    backwards: list[Instruction] = []
    pending = [tree]
    while pending:
        node = pending.pop()
        token = tokens[node.col_offset // _WIDTH]
        match node:
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                backwards.append(_OPERATORS[type(operator)])
                pending += [left, right]
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                backwards += [np.negative] if isinstance(sign, ast.USub) else []
                pending.append(operand)
            case ast.Call(ast.Name() as name, arguments, []):
                backwards.append(_function(tokens[name.col_offset // _WIDTH], len(arguments)))
                pending += arguments
            case ast.Name():
                backwards.append(_operand(token))
            case ast.Tuple([first, *_]):
                after = tokens[(first.end_col_offset or 0) // _WIDTH :]
                column = next(token.column for token in after if token.text == ",")
                raise FormulaError(
                    "a comma only separates a function's arguments; write 0.5, not 0,5", column
                )
            case _:
                raise FormulaError(_ONLY_ARITHMETIC, token.column)
    return tuple(reversed(backwards))


def _function(token: _Token, count: int) -> Function:
    if token.text not in FUNCTIONS:
        mend = suggestion(token.text, FUNCTIONS) if len(token.text) > 2 else ""
        mend = mend or f"; to multiply, write {token.text}*(...)"
        raise FormulaError(f"{token.text!r} is not a function{mend}", token.column)
    wanted = len(PARTIALS[FUNCTIONS[token.text]])
    if count != wanted:
        takes = "one argument" if wanted == 1 else "two arguments"
        raise FormulaError(f"{token.text} takes {takes}, not {count}", token.column)
    return FUNCTIONS[token.text]


def _operand(token: _Token) -> float | str:
    if token.kind == "number":
        if math.isinf(float(token.text)):
            raise FormulaError("this number is too large; rescale the model", token.column)
        return float(token.text)
    if token.text in FUNCTIONS:
        message = f"{token.text} is a function; write {token.text}(...), or give the parameter another name"
        raise FormulaError(message, token.column)
    return math.pi if token.text == "pi" else token.text
