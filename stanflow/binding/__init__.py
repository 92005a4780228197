"""Turning a user's table or values into Stan data and labels, as a program's data block asks."""

from stanflow.binding.binder import bind
from stanflow.binding.data_block.defaults import read_defaults
from stanflow.binding.record import Binding
from stanflow.binding.shell import parse_assignment
from stanflow.binding.table.table import ReadOptions

__all__ = ["Binding", "ReadOptions", "bind", "parse_assignment", "read_defaults"]
