"""The types of the arrays that pass between the layers."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type Draws = dict[str, Array]
"""Values by the name of their variable. The first axis counts the draws."""
