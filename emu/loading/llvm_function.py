"""Reads a function's signature from LLVM IR, and compiles the function as llc would."""

import json
import re
from typing import Any

from emu.amd.calls.convention import rules_of
from emu.amd.calls.signature import Field, Formal, Signature, ValueType
from emu.errors import EmuError
from emu.isa.targets import find_target
from emu.jit.cache import memoised
from emu.loading.llvm_ir import AMDGCN, machine_of, run_child
from emu.loading.sources import text_of
from emu.simt.names import choose_name

_HEADER = re.compile(r'(?m)^[ \t]*(define|declare)\s([^\n@]*)@(?:"([^"\n]+)"|([-\w.$]+))\s*\(')
_CONVENTION = re.compile(r"\b(?:\w+cc|cc ?\d+|(?:amdgpu|spir|ptx)_\w+)\b")
_GRAPHICS = "amdgcn-unknown-unknown"  # LLVM compiles only the C convention and kernels for HSA.


def compile_function(
    text: str, name: str | None, asked: str | None, lanes: int | None
) -> tuple[str, Signature, str, int, int]:
    """Its name, its signature, its assembly, the bytes of its variables in LDS, and its wave size."""
    name, convention = _chosen(text, name, "define")
    machine, chip = machine_of(text, asked)
    if machine != AMDGCN:
        raise EmuError("emu calls plain functions only for AMD's targets. Launch a kernel instead.")
    features = "" if lanes is None else f"+wavefrontsize{find_target(chip, lanes).lanes}"
    signature, facts = _inspect(text, name, convention, chip, features)
    own = re.search(r"\+wavefrontsize(\d+)", dict(signature.attributes).get("target-features", ""))
    if own and lanes not in (None, int(own[1])):
        raise EmuError(f"{name} is compiled for waves of {own[1]} lanes. Leave `lanes` out.")
    lanes = find_target(chip, int(own[1]) if own else lanes).lanes
    return name, signature, facts["assembly"], facts["lds"], lanes


def signature_in(source: Any, name: str | None) -> tuple[str, Signature]:
    is_line = isinstance(source, str) and _HEADER.match(source)
    text = text_of(f"{source}\n" if is_line else source, None)
    name, convention = _chosen(text, name, "define", "declare")
    return name, _inspect(text, name, convention, "", "")[0]


def _chosen(text: str, name: str | None, *keywords: str) -> tuple[str, str]:
    """With its convention. A declaration counts only if it is named, or if nothing is defined."""
    found: dict[str, str] = {}
    for keyword in keywords:
        if name or not found:
            for word, before, quoted, plain in _HEADER.findall(text):
                convention = _CONVENTION.search(before)
                if word == keyword and not plain.startswith("llvm."):
                    found[quoted or plain] = convention[0] if convention else "ccc"
    functions = [x for x, convention in found.items() if not convention.endswith("_kernel")]
    if not functions or (name in found and name not in functions):
        raise EmuError("This IR holds no such function. A kernel is loaded with emu.load_kernel.")
    name = choose_name(functions, name, "function")
    return name, found[name]


def _inspect(
    text: str, name: str, convention: str, chip: str, features: str
) -> tuple[Signature, dict[str, Any]]:
    arguments = AMDGCN if rules_of(convention).get("implicit") else _GRAPHICS, chip, features, name
    facts = json.loads(memoised(f"{arguments} {text}", lambda: run_child(text, *arguments)))
    parameters, attributes = map(_formal, facts["parameters"]), map(tuple, facts["attributes"])
    return Signature(
        tuple(parameters), _formal(facts["result"]), convention, tuple(attributes)
    ), facts


def _formal(row: dict[str, Any]) -> Formal:
    return Formal(**row)._replace(type=_type(row["type"]), attributes=tuple(row["attributes"]))


def _type(described: Any) -> ValueType:
    if isinstance(described, list):
        return tuple(map(_type, described))
    field = Field(**described)
    if field.length and field.bits > 32 and field.bits % 32:
        raise EmuError(f"emu cannot pass a value of the type {field}.")
    return field
