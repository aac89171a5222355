"""An analysis pass of the caller's own, and its results."""

import numpy as np
import pytest

from emu.analysis.checks import run_checked
from emu.jit.vector import I64, intrinsic
from emu.loading.kernel import load
from emu.simt.arena import arenas_for
from emu.simt.arguments import Arguments
from emu.simt.executable import Executable
from emu.simt.launch import LaunchOptions
from emu.simt.passes import RUNS, AnalysisPass, LaunchShape
from emu.simt.steps import Handler, Immediate
from emu.simt.workgroup import Workgroup
from emu_tests.kernels.snippets import source

BODY = """
    v_mov_b32 v1, v0
    s_mov_b32 s8, 3
.Lagain: s_lshl_b32 exec_lo, exec_lo, 4
    v_add_nc_u32 v1, v1, v0
    s_sub_u32 s8, s8, 1
    s_cmp_lg_u32 s8, 0
    s_cbranch_scc1 .Lagain
    v_mov_b32 v2, v1
    s_branch .Lend
    v_mov_b32 v3, v1
.Lend:
"""


@Handler
def add_active_lanes(frame, counter):
    Workgroup(frame.header.workgroup).count(counter, intrinsic("ctpop", frame.active_mask).to(I64))


class ActiveLanes(AnalysisPass):
    def __init__(self, layout):
        self.layout = layout

    def before(self, node):
        if node.instruction.name.startswith("v_"):
            yield add_active_lanes(Immediate(self.layout.counter("lanes", [node])))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_pass_returns_its_counts_by_line_and_by_mnemonic(threads):
    program = load(source("gfx1201", BODY), None, None, None)
    executable = Executable(
        program, lambda layout: [ActiveLanes(layout)], "auto", False, LaunchShape(2)
    )
    grid, block, waves = (5, 1, 1), (64, 1, 1), 10
    arguments = Arguments(program, grid, block, [np.zeros(1)], 0, ())
    for _ in range(2):  # The second launch counts from 0 again.
        pool = arenas_for(executable, block, arguments.lds, arguments.preloaded)
        results = run_checked(pool, arguments.regions, grid, LaunchOptions(threads), frozenset())
        assert results.by_line("lanes") == {1: 32 * waves, 4: (28 + 24 + 20) * waves, 8: 20 * waves}
        assert results.by_mnemonic("lanes") == {"v_mov_b32": 52 * waves, "v_add_nc_u32": 72 * waves}
        in_loop, others = range(3, 8), (1, 2, 8, 9, 12)
        runs = dict.fromkeys(in_loop, 3 * waves) | dict.fromkeys(others, waves)
        assert results.by_line(RUNS) == runs
