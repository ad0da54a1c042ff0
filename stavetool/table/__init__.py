"""One combination as data: its measurements, their sources of uncertainty, and its parameters."""

from stavetool.table.annotations import Axis, Display, Expectation, JointReference, Reference
from stavetool.table.basics import (
    AVERAGE,
    MAX_BLOCK,
    MAX_MEASUREMENTS,
    MAX_R,
    Flags,
    Floats,
    Frozen,
    Indices,
    suggestion,
)
from stavetool.table.measurements import Table
from stavetool.table.parameters import Constraint, Parameter, Prior, Relation
from stavetool.table.sources import Block, PostFit, Source, signed_shifts

__all__ = [
    "AVERAGE",
    "MAX_BLOCK",
    "MAX_MEASUREMENTS",
    "MAX_R",
    "Axis",
    "Block",
    "Constraint",
    "Display",
    "Expectation",
    "Flags",
    "Floats",
    "Frozen",
    "Indices",
    "JointReference",
    "Parameter",
    "PostFit",
    "Prior",
    "Reference",
    "Relation",
    "Source",
    "Table",
    "signed_shifts",
    "suggestion",
]
