"""A form as a line of PTX."""

from emu.isa.form import Form

# A PTX register holds one f64, which is two of ours.
_PREFIXES = {"d": "d", "a": "a", "b": "b", "c": "c", "index": "e"}


def register_names(form: Form, role: str) -> list[str]:
    operand = form.operands[role]
    count = operand.registers // 2 if operand.format.bits == 64 else operand.registers
    return [f"{_PREFIXES[role]}{number}" for number in range(count)]


def example(form: Form) -> str:
    """With each fragment's registers spelt out, where PTX fixes them."""

    def fragment(role: str) -> str:
        return "{" + ", ".join(register_names(form, role)) + "}"

    if form.name.startswith("wmma"):
        return f"{form.name} d, a, b, c;"
    if form.name.startswith("wgmma"):
        scales = "" if form.integer else ", 1, 1"
        transposed = ", 0" if form.operands["b"].format.bits == 16 else ""
        return f"{form.name} {fragment('d')}, {fragment('a')}, descriptor, 1{scales}{transposed};"
    metadata = f", e0, {form.options['index_key']}" if form.sparse else ""
    return f"{form.name} {', '.join(map(fragment, 'dabc'))}{metadata};"
