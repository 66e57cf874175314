"""Names for the array types that the methods exchange."""

from typing import Any

from numpy.typing import NDArray

# NumPy's stubs lose the element type in most arithmetic, so these names inform readers only.
FloatArray = NDArray[Any]
IntArray = NDArray[Any]
BoolArray = NDArray[Any]
