"""Type aliases for NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
RealArray = NDArray[np.floating[Any]]  # single or double precision
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
HashArray = NDArray[np.uint64]
