"""Runs lines of assembly in emu and in the reference, from the same registers, and compares them all."""

import re
from collections import defaultdict

import numpy as np
import pytest

import emu
from emu_tests.amd.reference.inputs import SAMPLES, source_words
from emu_tests.amd.reference.instruction import M0, Instruction
from emu_tests.amd.reference.mode import Setting
from emu_tests.amd.reference.registers import Waves, register_after
from emu_tests.kernels.snippets import source, with_pointer

SAMPLES_OF_LISTS = 128  # Where each has 8 elements or more.
PARTLY_ACTIVE = 64  # So many of the last samples run under a random EXEC.
# EXEC and SCC pass through SGPRs on their way in and out.
STAGED = {"exec_lo": "s92", "exec_hi": "s93", "scc": "s90"}
MODE_BITS = {
    "float_round_mode_32": (0, 2),
    "float_round_mode_16_64": (2, 2),
    "float_denorm_mode_32": (4, 2),
    "float_denorm_mode_16_64": (6, 2),
    "dx10_clamp": (8, 1),
    "ieee_mode": (9, 1),
    "fp16_overflow": (23, 1),
}


def setting(target, lanes=None, **mode):
    return Setting(target, lanes or (64 if target.startswith("gfx9") else 32), **mode)


class Case:
    """A line, with the registers that it names and those just after its results."""

    def __init__(self, text, setting):
        self.text, self.setting = text, setting
        self.instructions = [Instruction(half, setting) for half in text.split(" :: ")]
        self.is_scalar = self.instructions[0].is_scalar
        results, _ = self.instructions[0].parts[0]
        self.samples = SAMPLES if results[0].count < 8 else SAMPLES_OF_LISTS
        names = {"vcc_lo", "vcc_hi", "m0", "scc", "exec_lo"}
        if setting.lanes == 64:
            names.add("exec_hi")
        for instruction in self.instructions:
            for results, sources in instruction.parts:
                names.update(name for field in results + sources for name in field.registers)
                ends = [name for field in results for name in field.registers[-1:]]
                names.update(register_after(name) for name in ends if name[1].isdigit())
        self.vectors = sorted(name for name in names if re.match(r"[va]\d", name))
        self.scalars = sorted(names - set(self.vectors))

    def inputs(self):
        rng, lanes = np.random.default_rng(0), 1 if self.is_scalar else self.setting.lanes
        count = self.samples // lanes
        words = {name: rng.integers(0, 2**32, count).tolist() for name in self.scalars}
        words |= {name: rng.integers(0, 2**32, self.samples).tolist() for name in self.vectors}
        words["scc"], words["m0"] = [word & 1 for word in words["scc"]], [M0] * count
        full = (self.samples - PARTLY_ACTIVE) // lanes
        for name in {"exec_lo", "exec_hi"} & words.keys():
            words[name][:full] = [2**32 - 1] * full
        waves = Waves(words, lanes)
        for instruction in self.instructions:
            for n, (results, sources) in enumerate(instruction.parts):
                types = tuple((field.format, field.count) for field in sources)
                exact, directed = "exact" in instruction.traits, instruction.semantics.directed
                columns = source_words(types, results[0].format, exact, directed)
                for field, column in zip(sources, columns, strict=True):
                    waves.write(field, (column[::-1] if n else column)[: self.samples])
        return waves

    def assembly(self):
        """Its rows of memory start at v101: one of scalars, then one for each vector register."""
        row, wide = 4 * self.setting.lanes, self.setting.lanes == 64
        move, whole, staged = (
            ("s_mov_b64", "exec", "s[92:93]") if wide else ("s_mov_b32", "exec_lo", "s92")
        )
        # An offset has 12 bits, so each group of rows has its own address.
        rows = [
            (name, f"v{101 + n // 8}", row * (n % 8))
            for n, name in enumerate(["v100", *self.vectors])
        ]
        scalars = [(STAGED.get(name, name), lane) for lane, name in enumerate(self.scalars)]
        return [
            *(f"v_add_u32 v{102 + n}, {8 * row}, v{101 + n}" for n in range((len(rows) - 1) // 8)),
            *(
                f"global_load_dword {name}, {at}, s[2:3] offset:{offset}"
                for name, at, offset in rows
            ),
            *(f"v_readlane_b32 {name}, v100, {lane}" for name, lane in scalars),
            "s_cmp_lg_u32 s90, 0",
            f"{move} {whole}, {staged}",
            self.text,
            "s_cselect_b32 s90, 1, 0",
            f"{move} {staged}, {whole}",
            f"{move} {whole}, -1",
            *(f"v_writelane_b32 v100, {name}, {lane}" for name, lane in scalars),
            *(
                f"global_store_dword {at}, {name}, s[2:3] offset:{offset}"
                for name, at, offset in rows
            ),
            f"v_add_u32 v101, {row * len(rows)}, v101",
        ]

    def to_memory(self, waves):
        memory = np.zeros((waves.count, 1 + len(self.vectors), self.setting.lanes), "u4")
        memory[:, 0, : len(self.scalars)] = np.transpose([waves[name] for name in self.scalars])
        for row, name in enumerate(self.vectors, 1):
            memory[:, row] = np.reshape(waves[name], (waves.count, -1))
        return memory

    def from_memory(self, memory, lanes):
        words = {name: memory[:, 0, n].tolist() for n, name in enumerate(self.scalars)}
        words |= {name: memory[:, n].ravel().tolist() for n, name in enumerate(self.vectors, 1)}
        return Waves(words, lanes)

    def difference(self, before, actual):
        """The first place where emu and the reference differ, in words, or None."""
        expected = Waves(before, before.lanes)
        for instruction in self.instructions:
            instruction.run(before, expected, actual)
        for name in self.vectors + self.scalars:
            pairs = zip(actual[name], expected[name], strict=True)
            if wrong := [n for n, (got, wanted) in enumerate(pairs) if got != wanted]:
                got, wanted, sample = actual[name][wrong[0]], expected[name][wrong[0]], wrong[0]
                if name in self.scalars and not self.is_scalar:
                    lane = (got ^ wanted).bit_length() - 1
                    sample = sample * before.lanes + lane
                return (
                    f"{self.setting.target}: {self.text}\n  {name} is {got:#x}, not {wanted:#x} "
                    f"({len(wrong)} of {len(actual[name])} differ), {self._sources(before, sample)}"
                )
        return None

    def _sources(self, before, sample):
        fields = [x for y in self.instructions for _, sources in y.parts for x in sources]
        texts = []
        for field in fields:
            word = before.read(field)[sample]
            value = f" ({field.format.decode([word])[0]})" if field.count == 1 else ""
            texts.append(f"{word:#x}{value}")
        return f"in lane {sample % before.lanes} with sources {', '.join(texts)}"


def kernel_text(setting, lines, at_run_time):
    """MODE comes from the kernel's descriptor, or with `at_run_time` from instructions."""
    usual = Setting(setting.target, setting.lanes)
    mode = {x: getattr(setting, x) for x in MODE_BITS if getattr(setting, x) != getattr(usual, x)}
    if at_run_time == "from_a_register":
        bits = sum(getattr(setting, name) << first for name, (first, _) in MODE_BITS.items())
        lines, mode = [f"s_mov_b32 s4, {bits}", "s_setreg_b32 hwreg(HW_REG_MODE), s4", *lines], {}
    elif at_run_time:
        write = "s_setreg_imm32_b32 hwreg(HW_REG_MODE, {}, {}), {}"
        lines = [*(write.format(*MODE_BITS[name], value) for name, value in mode.items()), *lines]
        mode = {}
    body = with_pointer(setting.target, "\n".join(["v_lshlrev_b32 v101, 2, v0", *lines]))
    text = source(
        setting.target, body, setting.lanes, denormals=mode.pop("float_denorm_mode_32", 3)
    )
    directives = "".join(f"  .amdhsa_{name} {value}\n" for name, value in mode.items())
    return text.replace(".end_amdhsa_kernel", f"{directives}.end_amdhsa_kernel")


def results(lines, at_run_time=False, checks=False):
    """Each case, with its registers before and after.

    `lines` are pairs of a setting and a line. Those of one setting share a kernel, which is launched once
    for each wave of inputs, so all but the first wave meet optimised handlers.
    """
    batches = defaultdict(list)
    for setting, text in lines:
        case = Case(text, setting)
        batches[setting, case.is_scalar, case.samples].append(case)
    assert batches
    for (setting, *_), cases in batches.items():
        body = [line for case in cases for line in case.assembly()]
        kernel = emu.load_kernel(kernel_text(setting, body, at_run_time))
        inputs = [case.inputs() for case in cases]
        memory = np.concatenate(list(map(Case.to_memory, cases, inputs)), axis=1)
        for wave in memory:
            kernel.launch(1, setting.lanes, [wave], checks=checks)
        ends = np.cumsum([1 + len(case.vectors) for case in cases])
        for case, before, rows in zip(
            cases, inputs, np.split(memory, ends[:-1], axis=1), strict=True
        ):
            yield case, before, case.from_memory(rows, before.lanes)


def assert_agree(lines, at_run_time=False):
    differences = (case.difference(*waves) for case, *waves in results(lines, at_run_time))
    if failures := list(filter(None, differences)):
        pytest.fail("\n".join(failures), pytrace=False)
