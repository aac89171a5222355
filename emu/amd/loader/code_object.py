"""Turns a code object back into assembly. pyelftools reads the file, and llvm-objdump its code."""

import io
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import yaml
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from emu.amd.loader.assembly import MAX_DATA
from emu.amd.loader.metadata import chip_in
from emu.errors import EmuError, shorten
from emu.isa.targets import find_target
from emu.simt.memory.regions import IMAGE

_SECONDS = 120
_NT_AMDGPU_METADATA, _R_AMDGPU_ABS64, _R_AMDGPU_RELATIVE64 = 32, 3, 13
_DATA = (".rodata", ".data", ".data.rel.ro", ".got", ".bss")
_OBJDUMPS = [*(f"llvm-objdump-{version}" for version in range(40, 17, -1)), "llvm-objdump"]


def disassemble(content: bytes) -> str:
    try:
        elf = ELFFile(io.BytesIO(content))
        if elf["e_machine"] != "EM_AMDGPU":
            raise EmuError(
                "This ELF file is no AMD code object, and whole kernels run for AMD targets only."
            )
        metadata, image = _metadata(elf), _image(elf)
        data = list(_data(elf, image))
    except (ELFError, ValueError, TypeError, LookupError, OverflowError) as error:
        raise EmuError(
            f"This ELF file is no AMD code object, or a damaged one: {shorten(error)}. Build it again."
        ) from None
    triple = str(metadata.get("amdhsa.target"))
    if not (chip := chip_in(triple)):
        raise EmuError("The code object has no metadata that names its target. Pass its assembly.")
    # Without real-true16, the upper half of v0 would print as v128.
    halves = ["--mattr=+real-true16"] if find_target(chip).machine.major >= 11 else []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.hsaco")
        path.write_bytes(content)
        code = _objdump("-d", "--symbolize-operands", "--no-show-raw-insn", *halves, path)
        descriptors = _objdump("-d", "-j", ".rodata", path)
    lines = [f'.amdgcn_target "{triple}"', ".text", *_code(code)]
    lines += [".rodata", *_descriptors(descriptors, image), *data]
    # In quotes, no string can pass for an assembler's comment.
    document = yaml.dump(metadata, Dumper=yaml.CSafeDumper, default_style='"', width=2**30)
    return "\n".join([*lines, ".amdgpu_metadata", document, ".end_amdgpu_metadata", ""])


def _metadata(elf: Any) -> dict[str, Any]:
    for section in elf.iter_sections("SHT_NOTE"):
        for note in section.iter_notes():
            if note["n_type"] == _NT_AMDGPU_METADATA:
                return dict(msgpack.unpackb(note["n_descdata"], unicode_errors="replace"))
    return {}


def _data_sections(elf: Any) -> Iterator[tuple[Any, slice]]:
    for section in elf.iter_sections():
        if section.name in _DATA:
            yield section, slice(section["sh_addr"], section["sh_addr"] + section["sh_size"])


def _image(elf: Any) -> bytearray:
    """The data at their addresses, with the pointers that a loader would store among them."""
    size = max((place.stop for _, place in _data_sections(elf)), default=0)
    if size > MAX_DATA:
        raise EmuError(f"The code object has data up to byte {size:,}, of at most {MAX_DATA:,}.")
    image = bytearray(size)
    for section, place in _data_sections(elf):
        memoryview(image)[place] = section.data()
    for section in elf.iter_sections("SHT_RELA"):
        symbols = elf.get_section(section["sh_link"], ("SHT_DYNSYM", "SHT_SYMTAB"))
        for entry in section.iter_relocations():
            symbol, kind = symbols.get_symbol(entry["r_info_sym"]), entry["r_info_type"]
            if kind != _R_AMDGPU_RELATIVE64 and not (
                kind == _R_AMDGPU_ABS64 and symbol["st_value"]
            ):
                raise EmuError(
                    f"The code object still needs linking, for the symbol {shorten(symbol.name)}. "
                    "Link it, with what defines that, or pass its assembly."
                )
            pointer, at = IMAGE + symbol["st_value"] + entry["r_addend"], entry["r_offset"]
            memoryview(image)[at : at + 8] = pointer.to_bytes(8, "little")
    return image


def _data(elf: Any, image: bytearray) -> Iterator[str]:
    stored = [place for section, place in _data_sections(elf) if section.name != ".bss"]
    for place in sorted(stored, key=lambda place: place.start):
        yield f".org {place.start}"
        for at in range(place.start, place.stop, 64):
            yield f".byte {','.join(map(str, image[at : min(at + 64, place.stop)]))}"
    yield f".org {len(image)}"


def _objdump(*arguments: str | Path) -> str:
    program = next(filter(None, map(shutil.which, _OBJDUMPS)), None)
    if not program:
        raise EmuError(
            "A code object is read with llvm-objdump, which is not on PATH. Install LLVM, or pass "
            "assembly."
        )
    try:
        done = subprocess.run(
            [program, *arguments],
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise EmuError(f"{program} did not read the code object in {_SECONDS} s.") from None
    if done.returncode:
        raise EmuError(
            f"{program} cannot read the code object, and may be too old for it: "
            f"{shorten(done.stderr.strip(), 400)}\nPass its assembly instead."
        )
    return done.stdout


def _code(listing: str) -> Iterator[str]:
    """Each function, and each line that reads the program counter, is put at its true address."""
    for line in listing.splitlines():
        if label := re.fullmatch(r"([0-9a-f]+) <(.+)>:", line):
            if not re.fullmatch(r"L\d+", label[2]):
                yield f".org 0x{label[1]}"
            yield f'"{label[2]}":'
        elif instruction := re.match(r"\t(.*?)// ([0-9A-F]+):", line):
            if instruction[1].startswith(("s_getpc", "s_get_pc")):
                yield f".org 0x{instruction[2]}"
            yield f"\t{instruction[1].rstrip()}"


def _descriptors(listing: str, image: bytearray) -> Iterator[str]:
    """llvm-objdump leaves out the count of user SGPRs, which is in byte 52."""
    for address, block in re.findall(
        r"^([0-9a-f]+) <.*>:\n(\.amdhsa_kernel .*\n(?:[\t ].*\n)*)", listing, re.M
    ):
        count = (image[int(address, 16) + 52] >> 1) & 31
        yield f"{block}\t.amdhsa_user_sgpr_count {count}\n.end_amdhsa_kernel"
