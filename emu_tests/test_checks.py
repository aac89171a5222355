import numpy as np
import pytest

import emu
from emu import tiles


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("lanes", lambda x: emu.instruction("gfx1201", "v_wmma_f32_16x16x16_f16", lanes=x)),
        ("format", lambda x: emu.compare(format=x)),
        ("split_k", lambda x: tiles.select(99, 75, 203, split_k=x)),
        ("tensor_cores", lambda x: tiles.rank(99, 75, 203, tensor_cores=x)),
        ("tensor_cores", lambda x: tiles.oxicuda.select(99, 75, 203, tensor_cores=x)),
        ("a_layout", lambda x: tiles.explain(99, 75, 203, a_layout=x)),
        ("warp_tile", lambda x: tiles.TileConfig(64, 64, 32, warp_tile=x)),
    ],
)
def test_an_array_in_place_of_a_setting_is_named(name, call):
    with pytest.raises(emu.EmuError, match=name):
        call(np.arange(2))
