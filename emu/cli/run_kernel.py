"""`emu run` on a whole kernel."""

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import numpy as np

from emu.arrays import AnyArray
from emu.cli.arguments import add_check_options
from emu.cli.files import load_array, parse_float, save_arrays
from emu.cli.output import print_json, print_table
from emu.errors import EmuError, shorten
from emu.isa.formats import dtype_named
from emu.matrix.path import force_scalar, scalar_forced

OPTIONS = (
    "--grid",
    "--block",
    "--lds",
    "--name",
    "--target",
    "--threads",
    "--budget",
    "--no-check",
    "--allow",
    "--keep-going",
    "--cluster",
    "--profile",
)
_SHOWN = 8


def add_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("whole kernels")
    group.add_argument(
        "--grid", default="1", metavar="X[,Y[,Z]]", help="in workgroups (default: 1)"
    )
    group.add_argument(
        "--block", metavar="X[,Y[,Z]]", help="in work-items, unless the kernel fixes it"
    )
    group.add_argument(
        "--lds", type=int, default=0, metavar="BYTES", help="dynamic LDS (default: 0)"
    )
    group.add_argument("--name", help="the kernel, if the file has several")
    group.add_argument("--target", dest="chip", metavar="TARGET", help="if the file names none")
    group.add_argument("--threads", type=int, help="(default: one for each core)")
    group.add_argument("--budget", type=int, help="the most instructions for one workgroup")
    add_check_options(group)
    group.add_argument(
        "--keep-going", action="store_true", help="list all findings, not only the first"
    )
    group.add_argument(
        "--cluster", metavar="X[,Y[,Z]]", help="in workgroups (default: the kernel's own, or 1)"
    )
    group.add_argument(
        "--profile", action="store_true", help="count bank conflicts, sectors and products by line"
    )


def main(arguments: Namespace) -> int:
    from emu.analysis.checks import checks_without
    from emu.api.kernel import load_kernel
    from emu.simt.workgroup import BUDGET

    kernel = load_kernel(Path(arguments.target), arguments.name, arguments.chip)
    block = _sizes("--block", arguments.block) if arguments.block else kernel.block
    if not block:
        raise EmuError(
            "Give the workgroup's size in work-items, as in --block 256 or --block 64,2,2."
        )
    arrays: dict[Path, AnyArray] = {}
    values = [_value(word, arrays) for word in arguments.source]
    originals = {path: array.tobytes() for path, array in arrays.items()}
    checks = checks_without(arguments.no_check)
    grid = _sizes("--grid", arguments.grid)
    budget = BUDGET if arguments.budget is None else arguments.budget
    options = {
        "threads": arguments.threads,
        "arithmetic": arguments.arithmetic,
        "checks": checks,
        "budget": budget,
        "cluster": None if arguments.cluster is None else _sizes("--cluster", arguments.cluster),
        "allow": arguments.allow,
        "keep_going": arguments.keep_going,
    }
    launch, profile = (grid, block, values, arguments.lds), None
    with force_scalar(arguments.scalar or scalar_forced.get()):
        try:
            if arguments.profile:
                counts = (profile := kernel.profile(*launch, **options)).counts
            else:
                counts = kernel.launch(*launch, **options)
        except EmuError as error:
            message = re.sub(r'checks=emu.CHECKS - \{"(\w+)"\}', r"--no-check \1", str(error))
            raise EmuError(re.sub(r'allow=\{"([\w-]+)"\}', r"--allow \1", message)) from None
    changed = {path: x for path, x in arrays.items() if x.tobytes() != originals[path]}
    saved = _save(changed, arguments.output) if arguments.output else {}
    if arguments.json:
        files = {str(path): saved.get(path) for path in changed}
        facts: dict[str, Any] = {"kernel": kernel.name, "target": kernel.target, "changed": files}
        facts["counts"] = dict(counts.most_common())
        print_json(facts | {"profile": profile.as_json()} if profile else facts)
    elif profile:
        print(f"{profile.report()}\n")
        _print_changes(changed, saved)
    else:
        print(f"{kernel.name} ran {counts.total():,} instructions on {kernel.target}.")
        print_table(["instruction", "count"], counts.most_common(_SHOWN), numeric=["count"])
        _print_changes(changed, saved)
    return 0


def _print_changes(changed: dict[Path, AnyArray], saved: dict[Path, str]) -> None:
    for path, array in changed.items():
        ending = f", and is saved as {saved[path]}." if saved else f" to:\n{array}"
        print(f"{path} changed{ending}")
    if not changed:
        print("No array changed.")
    elif not saved:
        print("No file was written. -o FOLDER saves what changed.")


def _sizes(flag: str, text: str) -> list[int]:
    if not re.fullmatch(r" *[0-9]{1,18}( *[,x] *[0-9]{1,18}){0,2} *", text):
        raise EmuError(f"{flag} takes 1 to 3 numbers, as in {flag} 64,2, not {shorten(text)!r}.")
    return [int(number) for number in re.findall("[0-9]+", text)]


def _value(word: str, arrays: dict[Path, AnyArray]) -> Any:
    """A file that is named twice is one array."""
    word = word.strip()
    if word.startswith("(") and word.endswith(")") and word.count("(") == 1:
        return tuple(_value(member, arrays) for member in word[1:-1].split(","))
    if word.lower() in ("null", "none"):
        return None
    if word.lower().endswith(".npy"):
        path = next((x for x in arrays if x.samefile(word)), Path(word))
        if path not in arrays:
            arrays[path] = _working_copy(load_array(path))
        return arrays[path]
    try:
        is_integer = re.fullmatch(r"[+-]?(0[xb][0-9a-f]+|[\d_]+)", word.lower())
        return int(word, 0) if is_integer else parse_float(word)
    except ValueError:
        raise EmuError(
            f"{shorten(word)!r} is no argument. Pass a .npy file, a number (with a point if it is a "
            "float), null, or a struct such as '(a.npy,3)'."
        ) from None


def _working_copy(stored: AnyArray) -> AnyArray:
    """Row-major and in the host's byte order. It is copied as bytes, which keeps a struct's padding."""
    copy = np.array(stored.view(f"V{stored.itemsize}"), order="C").view(stored.dtype)
    if copy.dtype == np.dtype("V2"):  # What np.save leaves of bf16, and of no other type.
        return copy.view(dtype_named("bfloat16"))
    return copy.astype(copy.dtype.newbyteorder("="), copy=False)


def _save(arrays: dict[Path, AnyArray], folder: Path) -> dict[Path, str]:
    if len({path.name for path in arrays}) < len(arrays):
        raise EmuError("Two of the arrays that changed have the same file name. Rename one.")
    folder.mkdir(parents=True, exist_ok=True)
    save_arrays({folder / path.name: _as_stored(x, load_array(path)) for path, x in arrays.items()})
    return {path: str(folder / path.name) for path in arrays}


def _as_stored(array: AnyArray, stored: AnyArray) -> AnyArray:
    return array if stored.dtype.isnative else array.astype(stored.dtype)
