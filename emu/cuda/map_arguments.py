"""Turns a tensor map of emu's back into the driver's call that encodes one."""

from typing import Any

from emu.ptx import tensor_map


def encoding_call(api: Any, ours: bytes) -> tuple[Any, ...]:
    """The name of a function of `api`, and its arguments. Their axes go from the innermost out."""
    fields = tensor_map.decode(ours)
    one = {name: values[0] for name, values in fields.items()}
    rank, type = one["rank"] + 1, list(tensor_map.TYPES)[one["type"]]
    is_tf32 = bool(one["tf32"]) and type.startswith("f32")
    halves = zip(fields["stride"][: rank - 1], fields["stride_high"], strict=False)
    strides = [(low + (high << 32)) * tensor_map.PIECE for low, high in halves]
    box: list[Any]
    if one["im2col"]:
        corners = (_corner(one[name], rank) for name in ("lower", "upper"))
        box = [*corners, one["box"] + 1, one["pixels"] + 1]
    else:
        box = [[api.cuuint32_t(x + 1) for x in fields["box"][:rank]]]
    return (
        "cuTensorMapEncodeIm2col" if one["im2col"] else "cuTensorMapEncodeTiled",
        api.CUtensorMapDataType(tensor_map.DRIVER_TYPES.index((type, is_tf32))),
        rank,
        one["address"],
        [api.cuuint64_t(x + 1) for x in fields["extent"][:rank]],
        [api.cuuint64_t(x) for x in strides or [0]],  # It wants an array even for one axis.
        *box,
        [api.cuuint32_t(x + 1) for x in fields["element_stride"][:rank]],
        api.CUtensorMapInterleave(one["interleave"]),
        api.CUtensorMapSwizzle(one["swizzle"] + one["swizzle_atom"]),
        api.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_NONE,
        api.CUtensorMapFloatOOBfill(one["nan_fill"]),
    )


def _corner(bits: int, rank: int) -> list[int]:
    width = tensor_map.corner_bits(rank)
    sign = 1 << (width - 1)
    return [((bits >> (axis * width)) + sign) % 2**width - sign for axis in range(rank - 2)]
