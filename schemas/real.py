"""Stored figures."""

import math
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, PlainSerializer, PlainValidator

from logitflow.stats.arrays import FloatArray

# JSON has no NaN or infinity. They are written as null, which is read back as NaN.
Real = Annotated[float, BeforeValidator(lambda given: math.nan if given is None else given)]
Array = Annotated[
    FloatArray,
    PlainValidator(lambda given: np.asarray(given, dtype=float)),
    PlainSerializer(np.ndarray.tolist),
]
