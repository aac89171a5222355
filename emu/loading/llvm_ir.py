"""Compiles LLVM IR to assembly. That happens in a child process, since LLVM aborts on IR it dislikes."""

import re
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm

from emu.amd.loader.descriptor import settle_target
from emu.errors import EmuError, shorten
from emu.isa.targets import find_target

AMDGCN, _NVPTX, _SECONDS = "amdgcn-amd-amdhsa", "nvptx64-nvidia-cuda", 300
_TRIPLE = re.compile(r'target triple ?= ?"([^"\n]*)"')


def machine_of(text: str, asked: str | None) -> tuple[str, str]:
    """The triple and the processor to compile for."""
    named = re.search(r'"target-cpu"="([\w-]+)"', text)
    triple = _TRIPLE.search(text)
    if triple and triple[1].startswith("nvptx64"):
        if not (chip := named[1] if named else asked and find_target(asked).name):
            raise EmuError("This IR does not name its target. Pass one, such as sm_80.")
        machine = _NVPTX
    elif not triple or triple[1].startswith("amdg"):
        version = re.match(r"amdgpu(\d+)\.(\w+)", triple[1]) if triple else None
        own = named[1] if named else f"gfx{version[1]}{version[2]}" if version else None
        machine, chip = AMDGCN, settle_target(own, asked).name
    else:
        raise EmuError(
            f"This IR is for {shorten(triple[1])}, but kernels run for amdgcn and nvptx64 only."
        )
    return machine, chip


def run_child(text: str, machine: str, *arguments: str) -> str:
    """What `llvm_child.py` prints."""
    text = _TRIPLE.sub(f'target triple = "{machine}"', text)
    script = str(Path(__file__).with_name("llvm_child.py"))
    command = [sys.executable, "-P", script, machine, *arguments]
    try:
        child = subprocess.run(
            command,
            input=text,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise EmuError(
            f"LLVM did not compile this IR in {_SECONDS} s. Pass assembly instead."
        ) from None
    if child.stderr.startswith("emu cannot"):  # The script's own error, which is not LLVM's.
        raise EmuError(shorten(child.stderr.strip(), 600))
    if child.returncode:
        raise EmuError(
            f"llvmlite's LLVM {llvm.llvm_version_info[0]} cannot compile this IR, which may be "
            "too new for it:\n"
            f"{shorten(child.stderr.strip(), 600)}\n"
            "Pass the assembly instead: clang -S, llc, Triton's kernel.asm['amdgcn'], or the .rocmasm "
            "of IREE's --iree-hal-dump-executable-files-to."
        )
    return child.stdout
