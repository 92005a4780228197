"""Turning R-style formulas into design matrices. The text is parsed and never run as code."""

from stanflow.binding.formula.design import Formula
from stanflow.binding.formula.terms import column_or_formula

__all__ = ["Formula", "column_or_formula"]
