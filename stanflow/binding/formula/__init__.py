"""Formulas to design matrices. Text is parsed, never run; what is learned is plain data."""

from stanflow.binding.formula.design import Formula
from stanflow.binding.formula.terms import column_or_formula

__all__ = ["Formula", "column_or_formula"]
