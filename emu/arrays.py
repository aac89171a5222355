"""Turns a user's tensor, masked array or list into a numpy array with the same values."""

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from emu.errors import EmuError

AnyArray = NDArray[Any]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def is_tensor(value: object) -> bool:
    """Whoever has a tensor has imported torch, so emu never does."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_numpy(name: str, value: Any, in_place: bool = False) -> Any:
    """A CPU tensor or a masked array as a plain array, and anything else as it is.

    With `in_place` the array is always the same memory, and a type that numpy lacks comes as raw bits.
    """
    if value is None or type(value) is np.ndarray:
        return value
    if is_tensor(value):
        return _from_tensor(name, value, in_place)
    # np.ma loads slowly, so it is asked last.
    if isinstance(value, np.ndarray) and isinstance(value, np.ma.MaskedArray):
        if 1 in value.mask.tobytes():  # A record has a flag for each field.
            raise EmuError(f"{name} has masked elements, but a GPU has no mask. Pass .filled(0).")
        return np.asarray(value)
    return value


def as_ndarray(name: str, value: Any) -> AnyArray:
    """Whatever numpy or `as_numpy` can read, also inside lists, in the host's byte order."""
    array: AnyArray = value
    if type(value) is not np.ndarray:
        try:
            array = np.asarray(_nested(name, value))
        except (ValueError, TypeError, RuntimeError, OverflowError) as error:
            raise EmuError(f"{name} is not an array: {error}") from None
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _nested(name: str, value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return as_numpy(name, value)
    return value if set(map(type, value)) <= {int, float} else [_nested(name, x) for x in value]


def _from_tensor(name: str, tensor: Any, in_place: bool) -> AnyArray:
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu":
        raise EmuError(f"{name} is a tensor on {tensor.device}. Pass tensor.cpu().")
    if tensor.is_nested or tensor.layout != torch.strided:
        raise EmuError(
            f"{name} is a sparse or nested tensor. Pass a dense one, as from .to_dense()."
        )
    if tensor.is_quantized:
        raise EmuError(f"{name} is a quantized tensor. Pass its .int_repr() or its .dequantize().")
    if in_place and (tensor.is_conj() or tensor.is_neg()):
        raise EmuError(
            f"{name} is a conjugate or negative view, whose memory does not hold its values. Pass "
            "tensor.resolve_conj().resolve_neg()."
        )
    tensor = tensor.detach().resolve_conj().resolve_neg()
    type_name = str(tensor.dtype).removeprefix("torch.")
    is_numpys, raw = hasattr(np, type_name), f"uint{8 * tensor.element_size()}"
    try:
        array: AnyArray = (tensor if is_numpys else tensor.view(getattr(torch, raw))).numpy()
    except (TypeError, RuntimeError) as error:  # A subclass may have no memory of its own.
        raise EmuError(f"{name} is a tensor whose memory cannot be read: {error}") from None
    if is_numpys:
        return array
    import ml_dtypes  # It is slow to import.

    if not (in_place or hasattr(ml_dtypes, type_name)):
        raise EmuError(
            f"{name} is {tensor.dtype}, which numpy lacks. Unpack or convert its values."
        )
    array = array.view(getattr(ml_dtypes, type_name, raw))
    return array


def within_memory(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Broadcast views take no memory, so a slip in their shapes can ask for any amount."""

    @wraps(function)
    def wrapper(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        try:
            return function(*arguments, **keywords)
        except MemoryError as error:
            raise EmuError(f"The arrays do not fit in memory ({error}). Split them.") from None

    return wrapper


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> AnyArray:
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise EmuError(f"A result of shape {shape} does not fit in memory. Split it.") from None


def as_tiles(matrix: AnyArray, shape: Sequence[int], fill: int = 0) -> AnyArray:
    """[rows of tiles, columns of tiles, height, width], padded with `fill`."""
    height, width = shape
    rows, columns = -(-matrix.shape[0] // height), -(-matrix.shape[1] // width)
    padded = np.full((rows * height, columns * width), fill, matrix.dtype)
    padded[: matrix.shape[0], : matrix.shape[1]] = matrix
    return np.ascontiguousarray(padded.reshape(rows, height, columns, width).swapaxes(1, 2))
