"""Workgroups that wait for each other, results that no thread count changes, and lists of findings."""

import mmap
import tracemalloc

import numpy as np
import pytest

import emu
from emu_tests.kernels.snippets import launch, source, with_pointer

# On gfx942 s2 is the workgroup's id until `with_pointer` replaces it, so these count with an atomic.
ADD = """
    v_mov_b32 v1, 0
    v_mov_b32 v2, 1
    s_mov_b64 exec, 1
    global_atomic_add v3, v1, v2, s[2:3] sc0
    s_waitcnt vmcnt(0)
    v_lshlrev_b32 v4, 2, v3
    s_mov_b32 s8, 0
"""
POLL = """
.Lpoll: global_load_dword v5, v1, s[2:3] sc1
    s_add_u32 s8, s8, 1
    s_waitcnt vmcnt(0)
    v_cmp_gt_u32 vcc, {count}, v5
    {also}
    s_cbranch_vccnz .Lpoll
.Lout: v_sub_u32 v5, v3, v5
    global_store_dword v4, v5, s[2:3] offset:4
"""


def meet(grid, count, also="", **options):
    data = np.zeros(1 + grid, "i4")
    launch("gfx942", ADD + POLL.format(count=hex(count), also=also), data, grid=grid, **options)
    return data


@pytest.mark.parametrize("checks", [True, False])
@pytest.mark.parametrize("threads", [1, 2, 7])
def test_workgroups_meet_at_a_grid_barrier(threads, checks):
    assert list(meet(300, 300, threads=threads, checks=checks)) == [300, *range(-300, 0)]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_deadlock_names_each_wave_its_line_and_its_word(threads):
    with pytest.raises(emu.EmuError, match="deadlock") as caught:
        meet(3, 4, threads=threads, budget=10**6)
    for workgroup in range(3):
        expected = f"({workgroup}, 0, 0), wave 0: polling byte 0 of argument 0 (data):\n    line 11"
        assert expected in str(caught.value)


def test_a_wave_that_is_about_to_give_up_is_no_deadlock():
    data = meet(3, 4, "s_cmp_gt_u32 s8, 20000\ns_cbranch_scc1 .Lout")
    assert list(data) == [3, -3, -2, -1]


def test_more_waiting_workgroups_than_the_device_holds_are_a_deadlock():
    kernel = emu.load_kernel(
        source("gfx942", with_pointer("gfx942", ADD + POLL.format(count=305, also="")), lds=65536)
    )
    with pytest.raises(emu.EmuError, match="holds 304 of these workgroups at once"):
        kernel.launch(305, 64, [np.zeros(306, "i4")])


@pytest.mark.parametrize("threads", [1, 2])
def test_a_waiting_workgroup_hides_no_fault(threads):
    fault = "v_cmp_eq_u32 vcc, 2, v3\ns_cbranch_vccz .Lpoll\ns_trap 2"
    with pytest.raises(emu.EmuError, match=r"Workgroup \(2, 0, 0\).*stops itself"):
        launch(
            "gfx942",
            ADD + fault + POLL.format(count=4, also=""),
            np.zeros(4, "i4"),
            grid=3,
            threads=threads,
        )


def test_float_atomics_add_in_the_order_of_the_grid():
    body = """
    global_load_dword v5, v4, s[2:3] offset:8
    s_waitcnt vmcnt(0)
    global_atomic_add_f32 v1, v5, s[2:3] offset:4
    """
    rng = np.random.default_rng(0)
    terms = (rng.normal(size=2000) * 10 ** rng.uniform(-3, 3, 2000)).astype("f4")
    for threads in (1, 2, 2, 5):
        data = np.concatenate([np.zeros(2, "f4"), terms])
        launch("gfx942", ADD + body, data, grid=len(terms), threads=threads)
        assert data[1] == np.cumsum(terms)[-1]


FAULTS = """
    v_lshlrev_b32 v1, 2, v0
    global_load_dword v2, v1, s[2:3]
    v_sub_u32 v2, 7, v2
    s_waitcnt vmcnt(0)
    global_store_dword v1, v2, s[2:3]
    global_store_dword v1, v9, s[2:3] offset:256
"""


def findings(**options):
    with pytest.raises(emu.EmuError) as caught:
        launch("gfx942", FAULTS, np.arange(128, dtype="i4"), **options)
    assert all(x.message in str(caught.value) for x in caught.value.findings)
    return [(x.rule, x.line) for x in caught.value.findings]


def test_one_launch_lists_each_finding_once_and_each_rule_can_be_allowed():
    first, second = findings(keep_going=True)
    assert (first[1], second[1]) == (5, 8) and first[0] != second[0]
    assert findings() == [first]
    assert findings(allow={first[0]}) == findings(allow={first[0]}, keep_going=True) == [second]
    data = np.arange(-64, 64, dtype="i4")
    launch("gfx942", FAULTS, data, allow={first[0], second[0]})
    assert np.array_equal(data[:64], 7 - np.arange(-64, 0))
    many = findings(keep_going=True, grid=5, waves=1, threads=2)
    assert len(many) == len(set(many)) and {first, second} < set(many)


def test_a_fault_after_findings_keeps_them():
    with pytest.raises(emu.EmuError, match=r"(?s)2 finding.*then stopped.*stops itself") as caught:
        launch("gfx942", FAULTS + "s_trap 2", np.arange(128, dtype="i4"), keep_going=True)
    assert len(caught.value.findings) == 2


@pytest.mark.parametrize(
    ("allow", "complaint"), [({"lds-rase"}, "Did you mean lds-race"), ("lds-race", "a set")]
)
def test_an_unknown_rule_is_refused(allow, complaint):
    with pytest.raises(emu.EmuError, match=complaint):
        launch("gfx942", "", allow=allow)


def test_a_few_accesses_to_a_huge_array_touch_little_of_it():
    body = """
    v_lshlrev_b32 v1, 24, v0
    global_load_dword v2, v1, s[2:3]
    s_waitcnt vmcnt(0)
    v_sub_u32 v2, v2, v0
    global_store_dword v1, v2, s[2:3]
    """
    data = np.frombuffer(mmap.mmap(-1, 2**31), "i4")
    tracemalloc.start()
    launch("gfx942", body, data, waves=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(data[:: 2**22], -np.arange(128)) and peak < 2**29


@pytest.mark.parametrize("storing", [1, 65])
def test_a_racing_load_may_decide_a_branch_in_a_wave_that_stores_nothing(storing):
    body = f"""
    v_mov_b32 v1, 0
    global_load_dword v2, v1, s[2:3]
    s_waitcnt vmcnt(0)
    v_cmp_gt_i32 vcc, 0, v2
    s_and_saveexec_b64 s[8:9], vcc
    s_cbranch_execz .Lon
    v_mul_i32_i24 v2, -3, v2
.Lon: s_mov_b64 exec, s[8:9]
    v_cmp_gt_u32 vcc, {storing}, v0
    s_and_b64 exec, exec, vcc
    v_cmp_eq_u32 vcc, 0, v0
    v_lshlrev_b32 v1, 2, v0
    v_cndmask_b32 v2, 9, v2, vcc
    global_store_dword v1, v2, s[2:3]
    """
    data = np.full(65, -7, "i4")
    if storing == 1:
        launch("gfx942", body, data, waves=2)
        assert list(data[:2]) == [21, -7]
    else:
        with pytest.raises(emu.EmuError, match=r"(?s)wave 1: It stores after a branch.*line 4"):
            launch("gfx942", body, data, waves=2)
