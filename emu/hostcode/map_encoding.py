"""What the driver's `cuTensorMapEncodeTiled` and `cuTensorMapEncodeIm2col` write."""

from collections.abc import Sequence

from emu.errors import EmuError
from emu.ptx.tensor_map import DRIVER_TYPES, PIECE, SWIZZLES, TYPES, corner_bits, encode

_SPAN_128, _SWIZZLE_MODES = 3, 7


def encode_map(
    type: int,
    address: int,
    shape: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    element_strides: Sequence[int],
    modes: Sequence[int],
    corners: Sequence[Sequence[int]] | None = None,
) -> bytes:
    """Axes go from the outermost in. With `corners`, `box` has the pixels and the channels."""
    interleave, swizzle, nan_fill = modes
    reach = 1 << (corner_bits(len(shape)) - 1) if corners else 0
    limits = {
        "data type": ([type], range(len(DRIVER_TYPES))),
        "extents": (shape, range(1, 2**32 + 1)),
        "strides": (strides, range(0, 2**40, PIECE)),
        "address": ([address], range(0, 2**64, PIECE)),
        "pixels": (box[:1] if corners else [], range(1, 1025)),
        "box": (box[1:] if corners else box, range(1, 257)),
        "corners": ([x for corner in corners or () for x in corner], range(-reach, reach)),
        "element strides": (element_strides, range(1, 9)),
        "interleave": ([interleave], range(1)),
        "swizzle": ([swizzle], range(_SWIZZLE_MODES)),
        "fill": ([nan_fill], range(2)),
    }
    for name, (values, legal) in limits.items():
        for value in (x for x in values if x not in legal):
            steps = f", in steps of {legal.step}" if legal.step > 1 else ""
            raise EmuError(
                f"A tensor map's {name} cannot have {value}: the range is {legal[0]} to {legal[-1]}{steps}."
            )
    span, (name, tf32) = min(swizzle, _SPAN_128), DRIVER_TYPES[type]
    row = box[-1] * TYPES[name][1] / 8
    if row % PIECE or row > (SWIZZLES[span] or row):
        raise EmuError(
            f"A tensor map's box has rows of {row:g} bytes. They must be a multiple of {PIECE}, and no "
            "longer than the swizzle's span."
        )
    fields = {"swizzle": span, "swizzle_atom": swizzle - span, "nan_fill": nan_fill}
    steps_taken = [*element_strides[:-1], 1]  # The driver ignores the innermost.
    rest = encode(shape, strides, box, name, steps_taken, corners, tf32=tf32, **fields)
    return address.to_bytes(8, "little") + rest
