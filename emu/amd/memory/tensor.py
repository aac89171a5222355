"""gfx1250's copies between a tensor and LDS. Each round gives every lane one piece of a row."""

from collections.abc import Sequence

from emu.amd import clusters
from emu.amd.memory.addresses import bit_field
from emu.amd.memory.lds_barriers import count_down
from emu.isa import specs
from emu.jit.flow import when
from emu.jit.vector import BOOL, F32, I32, I64, U32, U64, Vec, maximum, minimum, where
from emu.simt.instruction import ARRIVAL, Access
from emu.simt.memory.slots import point_at, point_into_lds
from emu.simt.operands import BoundOperand
from emu.simt.steps import Frame, Handler, lane_numbers

PIECE = 16  # The most bytes in a piece.
_MOST_PIECES = 2**19  # So many leave any LDS, which stops the wave.


def _words(frame: Frame, groups: Sequence[BoundOperand]) -> list[Vec]:
    words = [word for group in groups for word in group.read_words(frame)]
    return words + [U32(0)] * (20 - len(words))


def _is_valid(words: Sequence[Vec]) -> Vec:
    return (bit_field(words, *specs.read("machines")["tensor"]["valid"]) & 1) != 0


@Handler
def begin(frame: Frame, groups: Sequence[BoundOperand], loads: bool) -> None:
    words, layout = _words(frame, groups), specs.read("machines")["tensor"]
    for reason, place in layout["unsupported"].items():
        frame.fail_if(
            bit_field(words, *place) != 0, f"Its descriptor {reason}, which emu does not run."
        )
    most = U64(16) >> bit_field(words, *layout["wide_indices"])
    frame.fail_if(
        (bit_field(words, *layout["gathers"]) != 0) & (bit_field(words, *layout["tile"][1]) > most),
        "Its descriptor has more rows than indices: 16 of 16 bits, or 8 of 32. Split the copy.",
    )
    mask = bit_field(words, *layout["receivers"])
    with when(_is_valid(words) & (mask != 0) & BOOL(loads)):
        frame.fail_if(
            ~frame.workgroup.is_cluster,
            "Its descriptor has a multicast mask, which must be 0 outside a cluster.",
        )
        clusters.require_in_mask(frame, mask)
    frame.header.piece = 0


@Handler
def next_pieces(
    frame: Frame, vmem: Access, lds: Access, groups: Sequence[BoundOperand], done: Vec
) -> None:
    """Outside the tensor, a load gives zeros and a store does nothing. Only loads heed padding."""
    words, layout = _words(frame, groups), specs.read("machines")["tensor"]

    def field(name: str) -> Vec:
        return bit_field(words, *layout[name])

    extents, tile, strides = (
        [bit_field(words, *x) for x in layout[name]] for name in ("extents", "tile", "strides")
    )
    gathers = field("gathers") != 0
    tile[2:], strides[1:] = ([where(gathers, 0, x) for x in xs] for xs in (tile[2:], strides[1:]))
    log_size, padded = field("element"), (field("padded") != 0) & BOOL(vmem.kind == "read")
    piece = where(padded & (field("pad_interval") == 0), U64(8), PIECE)
    row_bytes = tile[0] << log_size
    piece = where(padded, minimum(piece, maximum(row_bytes & (0 - row_bytes), 1)), piece)
    sides = [(row_bytes + piece - 1) // piece, *(maximum(side, 1) for side in tile[1:])]
    first = frame.header.piece.view(U64)
    total = where(gathers & (tile[1] == 0), 0, field("valid") & 1)
    for side in sides:
        total = minimum(total * side, _MOST_PIECES)
    frame.jump_if(first >= total, done)
    frame.header.piece = first + frame.lanes

    numbers = lane_numbers(frame.lanes) + first.to(U32)
    row, column = _divided(numbers, sides[0])
    start = column.to(U64) * piece
    lengths = where(numbers < total.to(U32), minimum(row_bytes - start, piece), 0)
    within = row.to(U64) * row_bytes + start
    pads = (within >> (field("pad_interval") + 3)) * (field("pad_amount") + 1) * 4
    places = field("lds") + within + where(padded, pads, 0)

    addresses = field("address") + start
    kept = minimum(maximum(((extents[0] << log_size) - start).view(I64), 0).view(U64), lengths)
    for side, given, extent, stride in zip(sides[1:], tile[1:], extents[1:], strides, strict=True):
        row, index = _divided(row, side)
        if side is sides[1]:
            index = where(gathers, _listed(words[12:], field("wide_indices") != 0, index), index)
        addresses += (index.to(U64) * stride) << log_size
        kept = where((index.to(U64) < extent) | (given == 0), kept, 0)
    if vmem.kind == "write":
        lengths = where(total < _MOST_PIECES, kept, lengths)
    point_into_lds(frame, lds, places.to(U32), lengths.to(U32))
    point_at(frame, vmem, addresses, kept.to(U32))


@Handler
def arrive(frame: Frame, groups: Sequence[BoundOperand]) -> None:
    """At the descriptor's LDS barrier, if it has one. The wave counts once, whatever its EXEC."""
    words, layout = _words(frame, groups), specs.read("machines")["tensor"]
    arrives = _is_valid(words) & (bit_field(words, *layout["arrives"]) != 0)
    lengths = where(lane_numbers(frame.lanes) < arrives.to(U32), U32(ARRIVAL.size), 0)
    point_into_lds(frame, ARRIVAL, bit_field(words, *layout["barrier"]).to(U32) * 8, lengths)
    count_down(frame, U32(1, frame.lanes))


def _listed(words: Sequence[Vec], wide: Vec, rows: Vec) -> Vec:
    """Each row's index. No other takes part, since those that are not used may be undefined."""
    place, found = where(wide, rows, rows >> 1), U32(0, rows.lanes)
    for number, word in enumerate(words):
        found = where(place == number, word, found)
    return where(wide, found, (found >> ((rows & 1) * 16)) & 0xFFFF)


def _divided(numbers: Vec, divisor: Vec) -> tuple[Vec, Vec]:
    """No CPU divides vectors of integers, but below 2^24 the quotient of floats is exact enough."""
    quotient = (numbers.view(I32).to(F32) / divisor.to(F32)).to(I32).view(U32)
    return quotient, numbers - quotient * divisor.to(U32)
