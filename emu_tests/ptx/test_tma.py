"""mbarrier and TMA, by hand and from Triton."""

import itertools

import numpy as np
import pytest

import emu

# One thread loads a box. All copy out their part of shared memory, and the first stores the box.
ROUND_TRIP = """
.version 8.6
.target sm_90a
.address_size 64
.entry trip(.param .align 64 .b8 from[128], .param .align 64 .b8 to[128], .param .u64 out,
            .param .u32 x, .param .u32 y, .param .u32 z, .param .u32 size) {
  .shared .align 1024 .b8 tile[1024];
  .shared .align 8 .b64 full;
  .reg .b32 %r<12>;
  .reg .b64 %rd<4>;
  .reg .pred %first, %done;
  ld.param.u64 %rd0, [out];
  mov.u64 %rd1, from; cvta.param.u64 %rd1, %rd1;
  mov.u64 %rd2, to; cvta.param.u64 %rd2, %rd2;
  ld.param.u32 %r1, [x];
  ld.param.u32 %r2, [y];
  ld.param.u32 %r3, [z];
  ld.param.u32 %r4, [size];
  mov.u32 %r0, %tid.x;
  setp.eq.u32 %first, %r0, 32;
  @%first mbarrier.init.shared.b64 [full], 1;
  bar.sync 0;
  @%first mbarrier.arrive.expect_tx.shared.b64 _, [full], %r4;
  @%first cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes
      [tile], [%rd1, {%r1, %r2, %r3}], [full];
again:
  mbarrier.try_wait.parity.shared.b64 %done, [full], 0;
  @!%done bra again;
  mov.u32 %r5, tile;
  mad.lo.u32 %r5, %r0, 16, %r5;
  mad.wide.u32 %rd0, %r0, 16, %rd0;
  ld.shared.v4.b32 {%r8, %r9, %r10, %r11}, [%r5];
  st.global.v4.b32 [%rd0], {%r8, %r9, %r10, %r11};
  @%first cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%rd2, {0, 1, 1}], [tile];
  cp.async.bulk.commit_group;
  cp.async.bulk.wait_group.read 0;
  bar.sync 0;
  st.shared.b32 [%r5], 0;
  ret;
}
"""
WAIT = "mbarrier.try_wait.parity.shared.b64 %done, [full], 0;"


ARRIVE = "@%first mbarrier.arrive.expect_tx.shared.b64 _, [full], %r4;"
EXPECT = "@%first mbarrier.expect_tx.relaxed.cta.shared.b64 [full], 1040;"
COMPLETE = "@%first mbarrier.complete_tx.relaxed.cta.shared.b64 [full], 16;"
PLAIN_ARRIVE = "@%first mbarrier.arrive.shared.b64 _, [full];"


def round_trip(swizzle=128, corner=(0, 0, 0), old="", new="", size=1024):
    assert old in ROUND_TRIP
    width = (swizzle or 64) // 2
    box, source = (2, 256 // width, width), np.arange(-1080, 1080, dtype="i2").reshape(3, 10, 72)
    target, shared = np.full((4, 4, 24), 7777, "i2"), np.zeros(512, "i2")
    maps = [emu.tensor_map(x, box, swizzle) for x in (source, target)]
    kernel = emu.load_kernel(ROUND_TRIP.replace(old, new))
    kernel.launch(1, 64, [*maps, shared, *corner[::-1], size])
    loaded = np.pad(source, 80)[
        tuple(slice(80 + x, 80 + x + n) for x, n in zip(corner, box, strict=True))
    ]
    stored = np.full((4, 20, 80), 7777, "i2")
    stored[1:3, 1 : 1 + box[1], :width] = loaded
    assert np.array_equal(target, stored[:, :4, :24])
    pieces, shared = loaded.reshape(8, 8, 8), shared.reshape(8, 8, 8)
    for line, piece in itertools.product(range(8), repeat=2):
        assert np.array_equal(
            shared[line, piece ^ line % (swizzle // 16 or 1)], pieces[line, piece]
        )


@pytest.mark.parametrize("corner", [(1, 2, 8), (-1, -2, -8), (2, 8, 64)])
@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
def test_boxes_are_swizzled_and_cut_at_the_tensors_edges(swizzle, corner):
    round_trip(swizzle, corner)


def test_bytes_can_be_expected_and_completed_apart_from_the_arrival():
    round_trip(old=ARRIVE, new=EXPECT + COMPLETE + PLAIN_ARRIVE)
    with pytest.raises(emu.EmuError, match=r"(?s)deadlock.*and 16 bytes"):
        round_trip(old=ARRIVE, new=EXPECT + PLAIN_ARRIVE)


@pytest.mark.parametrize(
    "line",
    [
        "fence.mbarrier_init.release.cluster;",
        "fence.acquire.sync_restrict::shared::cluster.cluster;",
        "fence.proxy.tensormap::generic.acquire.gpu [%rd1], 128;",
        "cp.async.bulk.prefetch.tensor.3d.L2.global [%rd1, {%r1, %r2, %r3}];",
        "cp.async.bulk.prefetch.L2.global [%rd0], 16;",
    ],
)
def test_fences_and_prefetches_change_no_value(line):
    round_trip(corner=(1, 2, 8), old=ARRIVE, new=line + ARRIVE)


# Copies a map to shared memory, replaces one field, and publishes it.
EDIT = """
.version 8.6
.target sm_90a
.address_size 64
.entry edit(.param .align 64 .b8 map[128], .param .u64 out) {
  .shared .align 128 .b8 draft[128];
  .reg .b32 %r<4>;
  .reg .b64 %rd<4>;
  .reg .pred %first;
  mov.u32 %r0, %tid.x;
  setp.eq.u32 %first, %r0, 0;
  mov.u64 %rd1, map; cvta.param.u64 %rd1, %rd1;
  mad.wide.u32 %rd1, %r0, 4, %rd1;
  ld.b32 %r1, [%rd1];
  mov.u32 %r2, draft;
  mad.lo.u32 %r3, %r0, 4, %r2;
  st.shared.b32 [%r3], %r1;
  bar.warp.sync -1;
  @%first tensormap.replace.tile.FIELD.shared::cta.b1024.TYPE [%r2], VALUE;
  bar.warp.sync -1;
  ld.param.u64 %rd0, [out];
  tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
      [%rd0], [%r2], 128;
  ret;
}
"""
WHOLE = np.zeros((6, 64), np.int32)


def edited_map(field, type, value):
    text, out = EDIT.replace("FIELD", field).replace("TYPE", type), np.zeros(128, np.uint8)
    kernel = emu.load_kernel(text.replace("VALUE", value))
    kernel.launch(1, 32, [emu.tensor_map(WHOLE, (2, 8)), out])
    return out.tobytes()[8:]


@pytest.mark.parametrize(
    ("field", "type", "value", "array", "options"),
    [
        ("global_dim", "b32", "0, 40", WHOLE[:, :40], {}),
        ("global_dim", "b32", "1, 5", WHOLE[:5], {}),
        ("global_stride", "b64", "0, 512", np.zeros((6, 128), np.int32)[:, :64], {}),
        ("box_dim", "b32", "1, 3", WHOLE, {"box": (3, 8)}),
        ("element_stride", "b32", "1, 2", WHOLE, {"element_strides": (2, 1)}),
        ("swizzle_mode", "b32", "2", WHOLE, {"swizzle": 64}),
        ("elemtype", "b32", "7", WHOLE.view(np.float32), {}),
        ("elemtype", "b32", "11", WHOLE.view(np.float32), {"tf32": True}),
    ],
)
def test_an_edited_map_equals_one_that_the_host_encodes(field, type, value, array, options):
    _, fields = emu.tensor_map(array, **{"box": (2, 8)} | options)
    assert edited_map(field, type, value) == fields != emu.tensor_map(WHOLE, (2, 8))[1]


@pytest.mark.parametrize(
    ("field", "type", "value", "report"),
    [
        ("global_stride", "b64", "0, 24", "multiple of 16"),
        ("box_dim", "b32", "0, 257", "does not fit"),
        ("global_dim", "b32", "5, 1", "ordinal must be below 5"),
    ],
)
def test_a_field_that_a_map_cannot_hold_is_refused(field, type, value, report):
    with pytest.raises(emu.EmuError, match=report):
        edited_map(field, type, value)


@pytest.mark.parametrize(
    ("change", "report"),
    [
        ({"old": WAIT, "new": "mov.pred %done, 1;"}, "missing-wait|lds-race"),
        ({"old": WAIT, "new": WAIT.replace("0;", "1;")}, "missing-wait|lds-race"),
        ({"old": "cp.async.bulk.wait_group.read 0;"}, "missing-wait|lds-race"),
        (
            {"old": "  mad.wide", "new": "st.shared.b32 [%r5], 1;\nbar.sync 0;\nmad.wide"},
            "proxy-fence",
        ),
        ({"size": 1040}, "(?s)deadlock.*parity 0 lacks 0 of 1 arrivals, and 16 bytes"),
        ({"old": "@%first mbarrier.init.shared.b64 [full], 1;"}, "no live mbarrier"),
        ({"old": "[full], 1;", "new": "[full], 0;"}, "needs a count"),
        ({"old": "@%first mbarrier.arrive", "new": "mbarrier.arrive"}, "more arrivals"),
        ({"old": "[tile], [%rd1", "new": "[tile+64], [%rd1"}, "multiple of 128"),
        ({"old": "[tile], [%rd1", "new": "[tile+512], [%rd1"}, "LDS ends at"),
        ({"old": "{0, 1, 1}", "new": "{0, -1, 1}"}, "negative"),
        ({"corner": (0, 0, 4)}, "multiple of 16"),
        ({"old": "3d.shared", "new": "3d.sideways.shared"}, "qualifier .sideways"),
    ],
)
def test_faults_are_reported(change, report):
    with pytest.raises(emu.EmuError, match=report):
        round_trip(**change)


@pytest.mark.parametrize(
    ("shape", "box", "swizzle", "report"),
    [
        ((8, 6), (8, 4), 0, "Pad them"),
        ((8, 16), (8, 16), 32, "no longer than"),
        ((8, 16), (8,), 0, "a side for each"),
        ((8, 16), (8, 4), 1, "swizzle is 1"),
    ],
)
def test_a_map_that_the_driver_would_refuse_is_an_error(shape, box, swizzle, report):
    with pytest.raises(emu.EmuError, match=report):
        emu.tensor_map(np.zeros(shape, "f4"), box, swizzle)


EXCHANGE = """
.version 8.0
.target sm_80
.address_size 64
.entry exchange(.param .u64 data) {
  .shared .align 8 .b64 full;
  .shared .align 4 .b32 words[64];
  .reg .b32 %r<4>;
  .reg .b64 %rd<3>;
  .reg .pred %p;
  ld.param.u64 %rd0, [data];
  mov.u32 %r0, %tid.x;
  setp.eq.u32 %p, %r0, 0;
  @%p mbarrier.init.shared.b64 [full], 64;
  bar.sync 0;
  mad.wide.u32 %rd0, %r0, 4, %rd0;
  mov.u32 %r3, words;
  mad.lo.u32 %r1, %r0, 4, %r3;
  cp.async.ca.shared.global [%r1], [%rd0], 4;
  cp.async.mbarrier.arrive.shared.b64 [full];
  mbarrier.arrive.shared.b64 %rd1, [full];
again:
  mbarrier.test_wait.shared.b64 %p, [full], %rd1;
  @!%p bra again;
  mad.lo.u32 %r1, %r0, -4, %r3;
  ld.shared.b32 %r2, [%r1+252];
  st.global.b32 [%rd0], %r2;
  ret;
}
"""


def test_an_mbarrier_can_track_ordinary_copies():
    data = np.arange(-32, 32, dtype="i4")
    emu.load_kernel(EXCHANGE).launch(1, 64, [data])
    assert data.tolist() == list(range(31, -33, -1))
    untracked = EXCHANGE.replace("cp.async.mbarrier.arrive.shared.b64 [full];", "")
    with pytest.raises(emu.EmuError, match="missing-wait"):
        emu.load_kernel(untracked).launch(1, 64, [data])


def test_tritons_specialised_warps_multiply_through_maps_of_their_own():
    pytest.importorskip("triton")
    from emu_tests.ptx.triton_gemm import compile_specialised_gemm

    a, b = np.random.default_rng(0).normal(size=(2, 200, 200)).astype("f2")
    compiled, c = compile_specialised_gemm(), np.zeros((200, 200), "f4")
    assert compiled.metadata.num_warps == 12
    scratch = np.zeros(4 * compiled.metadata.global_scratch_size, "u1")
    emu.load_kernel(compiled).launch((2, 2), 384, [a, b, c, 200, scratch, None])
    assert np.array_equal(c, emu.matmul(a, b, like="h100"))
