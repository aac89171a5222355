"""The registers of many waves, and the fields in them that operands name."""

import re
from dataclasses import dataclass

from emu_tests.amd.reference.formats import ones, signed


@dataclass
class Field:
    """`count` elements, from bit `shift` of some registers or of a constant."""

    format: object
    count: int
    registers: tuple = ()
    constant: int = 0
    shift: int = 0
    width: int = 0  # If SDWA selects fewer bits than the type has.
    extends: bool = False
    absolute: bool = False
    negated: tuple = ()  # The numbers of the elements.
    keeps: bool = True  # The rest of a result's register.

    @property
    def bits(self):
        return self.width or self.format.bits * self.count


class Waves(dict):
    """By a register's name, its word in each wave, or for a vector register in each of their lanes."""

    def __init__(self, words, lanes):
        super().__init__(words)
        self.lanes, self.count = lanes, len(words["scc"])

    def _whole(self, field):
        if not field.registers:
            return [field.constant] * self.count
        joined = self[field.registers[0]]
        for n, name in enumerate(field.registers[1:], 1):
            joined = [
                low | (high << (32 * n)) for low, high in zip(joined, self[name], strict=True)
            ]
        return joined

    def read(self, field):
        """Its bits in each lane of each wave."""
        words = self._whole(field)
        if field.format.name == "mask":
            return [(word >> lane) & 1 for word in words for lane in range(self.lanes)]
        mask = ones(field.bits)
        words = [(word >> field.shift) & mask for word in words]
        return words if len(words) > self.count else [x for x in words for _ in range(self.lanes)]

    def write(self, field, values, active=None):
        old = self._whole(field)
        if field.format.name == "mask":
            new = [0] * self.count
            for n, value in enumerate(values):
                if value and (active is None or active[n]):
                    new[n // self.lanes] |= 1 << (n % self.lanes)
        else:
            values = values[:: len(values) // len(old)]
            mask = ones(field.bits)
            kept = ~(mask << field.shift) if field.keeps else 0
            values = [signed(x, field.bits) if field.extends else x & mask for x in values]
            new = [(a & kept) | (b << field.shift) for a, b in zip(old, values, strict=True)]
            if active and len(old) > self.count:
                new = [b if on else a for a, b, on in zip(old, new, active, strict=True)]
        for n, name in enumerate(field.registers):
            self[name] = [(word >> (32 * n)) & 0xFFFFFFFF for word in new]


def register_names(text, bits):
    if text in ("vcc", "exec"):
        return (f"{text}_lo", f"{text}_hi")[: -(-bits // 32)]
    if text == "null":
        return ()
    if match := re.fullmatch(r"([vsa])\[(\d+):(\d+)\]", text):
        return tuple(f"{match[1]}{n}" for n in range(int(match[2]), int(match[3]) + 1))
    return (text,)


def register_after(name, distance=1):
    return f"{name[0]}{int(name[1:]) + distance}"
