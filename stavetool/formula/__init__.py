"""Text → a model with exact derivatives. A formula can do nothing but compute."""

from stavetool.formula.compiled import Compiled, Formula
from stavetool.formula.operations import FUNCTIONS
from stavetool.formula.syntax import MAX_LENGTH, FormulaError, parse

__all__ = ["FUNCTIONS", "MAX_LENGTH", "Compiled", "Formula", "FormulaError", "parse"]
