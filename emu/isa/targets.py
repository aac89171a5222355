"""Targets, their families, and the names that they go by."""

from dataclasses import dataclass
from functools import cache

from emu import checks
from emu.errors import EmuError, nearest, one_of, shorten
from emu.isa import specs


@dataclass(frozen=True)
class Target:
    """A chip and a wave size. `family` names the file that describes its instructions."""

    name: str
    family: str
    generation: str
    lanes: int
    wave_sizes: tuple[int, ...]
    vector_registers: int
    accumulator_registers: int
    scalar_registers: int
    alignment: int

    def __str__(self) -> str:
        return f"{self.name} wave{self.lanes}" if len(self.wave_sizes) > 1 else self.name


def families() -> list[str]:
    return list(specs.read("targets")["families"])


@cache
def family_by_target() -> dict[str, str]:
    rows = specs.read("targets")["families"].items()
    return {name: family for family, row in rows for name in (family, *row["siblings"])}


def find_target(name: str, lanes: int | None = None) -> Target:
    if lanes is not None:
        lanes = checks.whole_number("lanes", lanes, 1)
    return _target(_llvm_name(checks.text("The target", name)), lanes)


def _llvm_name(spelling: str) -> str:
    table = specs.read("targets")
    name = "".join(spelling.partition(":")[0].lower().split())
    name = str(table["products"].get(name, name))
    if name in family_by_target():
        return name
    choices = f"Choose {one_of(families())}, or a sibling that `emu list` shows."
    if name in table["without_matrix_instructions"]:
        raise EmuError(f"{name} has no matrix instructions. {choices}")
    suggestion = nearest(name, [*family_by_target(), *table["products"]])
    raise EmuError(f"Unknown target {shorten(spelling)!r}.{suggestion} {choices}")


@cache
def _target(name: str, lanes: int | None) -> Target:
    family = family_by_target()[name]
    spec = specs.read(family)
    sizes, files = tuple(spec["lanes"]), spec["registers"]
    if lanes is not None and lanes not in sizes:
        raise EmuError(f"{name} has no waves of {lanes} lanes. Use lanes={one_of(sizes)}.")
    return Target(
        name,
        family,
        spec["generation"],
        lanes or sizes[0],
        sizes,
        vector_registers=files["v"],
        accumulator_registers=files["a"],
        scalar_registers=files["s"],
        alignment=files["alignment"],
    )
