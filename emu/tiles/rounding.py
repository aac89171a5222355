"""Rounding that stays in floats, as Python and when compiled. `math`'s goes through an integer."""

from collections.abc import Callable

import numpy as np

ceil: Callable[[float], float] = np.ceil
floor: Callable[[float], float] = np.floor
