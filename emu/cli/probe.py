"""`emu probe`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from emu import checks
from emu.cli.output import print_json, print_table, with_progress
from emu.cli.selection import matches
from emu.cuda.driver import Device, why_no_gpu
from emu.errors import EmuError, one_of
from emu.isa.targets import find_target

if TYPE_CHECKING:
    from emu.cuda.probe import ProbeResult


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="parts of names, or globs")
    parser.add_argument("--device", type=int, default=0, help="which GPU (default: 0)")
    parser.add_argument("--tiles", type=int, default=50, help="of each kind of input (default: 50)")
    help = "where mismatches are saved (default: mismatches)"
    parser.add_argument(
        "-o", "--output", type=Path, default="mismatches", metavar="FOLDER", help=help
    )


def main(arguments: Namespace) -> int:
    tiles = checks.whole_number("--tiles", arguments.tiles, 1, 100_000)
    if reason := why_no_gpu():
        raise EmuError(f"Nothing was probed, as that needs an NVIDIA GPU. {reason}")
    from emu.cuda.probe import probe, probe_forms  # ml_dtypes is slow to import.

    with Device(arguments.device) as device:
        target, patterns = find_target(f"sm_{device.sm}"), arguments.patterns or [""]
        forms = [
            x for x in probe_forms(target) if any(matches(x.name, p.lower()) for p in patterns)
        ]
        if idle := [p for p in patterns if not any(matches(x.name, p.lower()) for x in forms)]:
            raise EmuError(
                f"No mma.sync of {target} matches {one_of(idle)}. See `emu list {target}`."
            )
        running = probe(device, forms, arguments.output, tiles)
        findings = list(with_progress(running, "Probing", len(forms)))

    differing = [finding for finding in findings if finding.mismatches]
    if arguments.json:
        rows = [finding.to_dict() for finding in findings]
        print_json({"device": device.name, "target": target.name, "instructions": rows})
    else:
        if differing:
            headers = ("instruction", "evidence", "mismatches", "saved in")
            print_table(headers, map(_cells, differing))
        outputs = sum(finding.outputs for finding in findings)
        print(
            f"{device.name} ({target}): {len(findings) - len(differing)} of {len(findings)} forms "
            f"match in every bit, over {outputs:,} outputs."
        )
    return int(any(finding.op.arithmetic == "hardware" for finding in differing))


def _cells(finding: "ProbeResult") -> tuple[object, ...]:
    counts = ", ".join(f"{count} {kind}" for kind, count in finding.mismatches.items())
    return finding.op.name, finding.op.evidence.arithmetic, counts, finding.file
