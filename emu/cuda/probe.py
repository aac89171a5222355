"""Runs mma.sync on an NVIDIA GPU, and holds the results against the model."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.api.instruction import Instruction, instruction_of
from emu.arrays import AnyArray
from emu.cuda.driver import Device, DeviceFunction
from emu.cuda.probe_kernels import LANES, compile_probes, kernel_name, parameters
from emu.files import write_files
from emu.isa.catalogue import find_form, forms_of
from emu.isa.form import ROLES, Form
from emu.isa.formats import codes_of
from emu.isa.targets import Target
from emu.testing.probing import KINDS, probing_inputs

FILE_VERSION = 1
_MOST_SAVED = 64

Matrices = dict[str, AnyArray]


@dataclass(frozen=True)
class ProbeResult:
    """`mismatches` counts outputs by kind of input, and `file` holds some of them."""

    op: Instruction
    outputs: int
    mismatches: dict[str, int]
    file: Path | None

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.op.name,
            "options": self.op.options,
            "arithmetic": self.op.arithmetic,
            "evidence": self.op.evidence.arithmetic,
            "outputs": self.outputs,
            "mismatches": self.mismatches,
            "file": self.file and str(self.file),
        }


def probe_forms(target: Target) -> list[Form]:
    """Every mma.sync and mma.sp of a target, the sparse ones with each selector.

    Four ue8m0 scales in a row need a later PTX than the probes are written in.
    """
    return [
        find_form(target, form.name, {"index_key": key} if form.sparse else {})
        for form in forms_of(target)
        if form.name.startswith("mma.") and not re.search(r"::4X.*ue8m0", form.name)
        for key in form.option_choices.get("index_key", [0])
    ]


def probe(device: Device, forms: Sequence[Form], folder: Path, tiles: int) -> Iterator[ProbeResult]:
    """Runs `tiles` tiles of each kind of input through each form."""
    kinds = np.repeat(list(KINDS), tiles)
    largest = max(form.operands[role].registers for form in forms for role in parameters(form))
    buffers = [device.allocate(len(kinds) * largest * LANES * 4) for _ in ROLES]
    for form in forms:
        op, function = instruction_of(form), device.load(compile_probes([form]), kernel_name(0))
        cases = [probing_inputs(op, kind, seed) for seed, kind in enumerate(kinds)]
        inputs = {role: np.stack([case[role] for case in cases]) for role in cases[0]}
        got, expected = _run(device, function, form, inputs, buffers), op(**inputs)  # type: ignore[arg-type]
        wrong = codes_of(got) != codes_of(expected)
        counts = {kind: int(wrong[kinds == kind].sum()) for kind in KINDS}
        file = _save(folder, device, op, kinds, inputs, got, expected) if wrong.any() else None
        yield ProbeResult(
            op, wrong.size, {kind: count for kind, count in counts.items() if count}, file
        )


def _run(
    device: Device, function: DeviceFunction, form: Form, inputs: Matrices, buffers: list[int]
) -> AnyArray:
    op, addresses = instruction_of(form), dict(zip(parameters(form), buffers, strict=False))
    for role, matrices in inputs.items():
        device.upload(addresses[role], np.ascontiguousarray(getattr(op, role).pack(matrices)))
    registers = np.empty((len(inputs["a"]), op.d.registers, LANES), np.uint32)
    device.launch(function, [len(registers)], LANES, list(map(np.uint64, addresses.values())))
    device.download(addresses["d"], registers)
    return op.d.unpack(registers)


def _save(
    folder: Path,
    device: Device,
    op: Instruction,
    kinds: NDArray[np.str_],
    inputs: Matrices,
    got: AnyArray,
    expected: AnyArray,
) -> Path:
    """Some mismatches from all over the batch, each as one dot product in raw bits."""
    places = np.argwhere(codes_of(got) != codes_of(expected))
    *tile, i, j = places[:: -(-len(places) // _MOST_SAVED)].T
    selector = op.options.get("index_key", 0)
    saved: dict[str, Any] = {"device": device.name, "target": op.target, "instruction": op.name}
    saved |= {"version": FILE_VERSION, "index_key": selector, "kind": kinds[tile[0]]}
    for role, matrices in (inputs | {"d": got, "model": expected}).items():
        if role in ("a", "index", "scale_a"):
            saved[role] = codes_of(matrices)[*tile, i]
        elif role in ("b", "scale_b"):
            saved[role] = codes_of(matrices).mT[*tile, j]
        else:
            saved[role] = codes_of(matrices)[*tile, i, j]
    stem = re.sub(r"\W+", "_", f"{op.target}_{op.name}")
    if op.sparse:
        stem += f"_selector{selector}"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}.npz"
    np.savez_compressed(content := io.BytesIO(), **saved)
    write_files({path: content.getvalue()})
    return path
