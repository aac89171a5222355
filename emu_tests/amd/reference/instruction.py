"""One line of assembly: where its operands lie, and what it does to the registers of many waves."""

import inspect
import re
from dataclasses import replace
from functools import partial

from emu_tests.amd.reference.formats import ANY, FORMATS, Near, ones, signed
from emu_tests.amd.reference.mode import clamped, output_modified
from emu_tests.amd.reference.registers import Field, register_after, register_names
from emu_tests.amd.reference.table import SEMANTICS, Parameter, parameters

M0 = 2  # What relative moves find there.
INLINE_FLOATS = {"0.5", "1.0", "2.0", "4.0", "-0.5", "-1.0", "-2.0", "-4.0", "0.15915494"}
SDWA = {f"BYTE_{n}": (8 * n, 8) for n in range(4)}
SDWA |= {"WORD_0": (0, 16), "WORD_1": (16, 16), "DWORD": (0, 32)}
NEAREST_FAMILIES = "transcendental", "scaled", "stochastic"
SCALE_BYTES = {4: {0: (0, 1), 2: (2, 3)}, 6: {0: (0, 1), 2: (2, 3)}, 8: {0: (0, 0)}}
OMOD = {"mul:2": 1, "mul:4": 2, "div:2": -1}


def constant_bits(text, number_format, setting):
    if text in INLINE_FLOATS:
        as_float = number_format
        if not number_format.is_float:
            as_float = FORMATS[f"f{max(number_format.bits, 32)}"]
        if number_format.name == "bf16" and setting.target == "gfx1250":
            as_float = FORMATS["f32"]
        if text == "0.15915494" and as_float.bits == 64:
            return 0x3FC45F306DC9C882
        return as_float.encode(float(text))
    number = int(text, 0)
    if number_format.bits < 64 or -16 <= number <= 64 or number >> 32 > 0:
        return number & ones(max(number_format.bits, 32))
    if number_format.is_float:
        return number << 32
    return (signed(number, 32) if number_format.low else number & ones(32)) & ones(64)


def takes_line(function):
    return "line" in inspect.signature(function).parameters


class Instruction:
    """One opcode with its operands. `parts` has the results and sources of each half, if it is packed."""

    def __init__(self, text, setting):
        name, rest = text.split(" ", 1)
        *self.operands, last = rest.split(", ")
        last, *modifiers = last.split()
        self.operands.append(last)
        self.modifiers = dict(x.partition(":")[::2] for x in modifiers)
        self.omod = sum(OMOD.get(x, 0) for x in modifiers)
        self.name, self.setting = re.sub(r"_(e32|e64|sdwa)$|(?<=^v)_dual", "", name), setting
        self.semantics = SEMANTICS[self.name]
        self.traits = self.semantics.traits
        self.is_scalar = self.name.startswith(("s_", "v_s_"))
        signature = self.semantics.signature
        if "e5m3" in self.traits and setting.target == "gfx1250" and "clamp" in self.modifiers:
            signature = signature.replace("fp8", "e5m3")
            del self.modifiers["clamp"]
        if self.semantics.family == "dot" and "f32" in name and not setting.is_gfx9:
            self.modifiers.pop("clamp", None)
        if "nearest" in self.traits or self.semantics.family in NEAREST_FAMILIES:
            self.setting = setting._replace(float_round_mode_32=0, float_round_mode_16_64=0)
        results, sources = parameters(signature)
        self.result_format = self._format(results[0])
        self.function = self.semantics.function
        if inspect.isfunction(self.function) and takes_line(self.function):
            self.function = partial(self.function, line=self)
        if self.name.startswith("v_cmpx") and setting.is_gfx9:  # It writes an SGPR pair as well.
            results.insert(0, results[0]._replace(place=""))
            self.function = partial(lambda test, *x: (test(*x),) * 2, self.function)
        if name == "v_dual_cndmask_b32" and len(self.operands) == 3:
            self.operands.append("vcc")
        fields = list(map(self._field, results + sources, self._texts(results + sources)))
        self.parts = self._select(fields[: len(results)], fields[len(results) :])

    def _texts(self, parameters):
        named = list(self.operands)
        for parameter in parameters:
            if parameter.place in ("", "#"):
                yield named.pop(0)
            elif parameter.place.isdigit():
                yield self.operands[int(parameter.place)]
            else:
                yield parameter.place

    def flags(self, name, default):
        given = [int(x) for x in re.findall(r"\d", self.modifiers.get(name, ""))]
        return given + [default] * (4 - len(given))

    def number(self, name):
        return int(self.modifiers.get(name, "0"), 0)

    def _format(self, parameter):
        if self.setting.target == "gfx942" and parameter.format.name in ("fp8", "bf8"):
            return FORMATS[f"{parameter.format.name}uz"]
        return parameter.format

    def _field(self, parameter, text):
        field = Field(self._format(parameter), parameter.count)
        if re.match(r"-?\d", text):
            bits = constant_bits(text, field.format, self.setting)
            is_inline = text in INLINE_FLOATS or -16 <= int(text, 0) <= 64
            is_factor = field.count == 2 or "packed" in self.traits
            if "splats" in self.traits and is_inline and is_factor and not self.setting.is_gfx9:
                bits = (bits & ones(16)) * 0x10001
            return replace(field, constant=bits)
        sign, bars, core, half = re.fullmatch(r"(-?)(\||sext\(|)(.*?)(\.[lh])?[|)]?", text).groups()
        bits = self.setting.lanes if field.format.name == "mask" else parameter.bits
        return replace(
            field,
            registers=register_names(core, bits),
            shift=16 if half == ".h" else 0,
            absolute=bars == "|",
            extends=bars == "sext(",
            negated=(0,) if sign else (),
        )

    def _select(self, results, sources):
        """Applies what chooses a register, or a part of one."""
        result = results[0]
        for trait, field in ("moves_result", result), ("moves_source", sources[0]):
            if trait in self.traits:
                field.registers = tuple(register_after(name, M0) for name in field.registers)
        if "packed" in self.traits:
            low, high = (0, "op_sel", "neg_lo"), (1, "op_sel_hi", "neg_hi")
            return [self._half(result, sources, *half) for half in (low, high)]
        if self.is_scalar or self.setting.is_gfx9:
            result.keeps = "keeps" in self.traits and not self.is_scalar
        if "mixed_f16" in self.traits or "mixed_bf16" in self.traits:
            self._select_mixed(result, sources)
        elif self.semantics.family in ("scaled", "stochastic"):
            self._select_scaled(result, sources)
        else:
            for field, high in zip([*sources, result], self.flags("op_sel", 0), strict=False):
                if high and field.bits == 16:
                    field.shift = 16
        if self.semantics.family == "dot" and result.format.is_float:
            lows, highs = self.flags("neg_lo", 0), self.flags("neg_hi", 0)
            for field, *negated in zip(sources, lows, highs, strict=False):
                field.negated = tuple(n for n in range(2) if negated[n])
        if "byte_sel" in self.modifiers:
            (result if result.bits == 8 else sources[0]).shift = 8 * self.number("byte_sel")
        self._select_sdwa(result, sources)
        return [(results, sources)]

    def _select_mixed(self, result, sources):
        half = Parameter(FORMATS["f16" if "mixed_f16" in self.traits else "bf16"], 1, "")
        for n, high in enumerate(self.flags("op_sel", 0)[:3]):
            if self.flags("op_sel_hi", 0)[n]:
                sources[n] = replace(self._field(half, self.operands[1 + n]), shift=16 * high)
        result.shift = 16 if "high" in self.traits else 0

    def _select_scaled(self, result, sources):
        """op_sel's first bits number the source's byte or half, and its last ones the result's."""
        op_sel, source = self.flags("op_sel", 0), sources[0]
        source.shift = {8: 8 * op_sel[0] + 16 * op_sel[1], 16: 16 * op_sel[0]}.get(source.bits, 0)
        byte, half = 8 * op_sel[2] + 16 * op_sel[3], 16 * op_sel[len(sources)]
        result.shift = {8: byte, 16: half}.get(result.bits, 0)

    def _select_sdwa(self, result, sources):
        names = "dst_sel", "src0_sel", "src1_sel"
        for name, field in zip(names, [result, *sources], strict=False):
            if name in self.modifiers:
                field.shift, width = SDWA[self.modifiers[name]]
                field.width = min(width, field.bits)
        if unused := self.modifiers.get("dst_unused"):
            result.keeps, result.extends = unused == "UNUSED_PRESERVE", unused == "UNUSED_SEXT"

    def _half(self, result, sources, half, selector, negator):
        bits, chosen = result.format.bits, []
        highs, negations = self.flags(selector, half), self.flags(negator, 0)
        for field, high, negated in zip(sources, highs, negations, strict=False):
            from_vgprs = field.registers and field.registers[0][0] == "v"
            if bits == 32 and self.setting.target == "gfx1250" and not from_vgprs:
                high = 0  # One word serves both halves.
            chosen.append(replace(field, shift=bits * high, negated=(0,) if negated else ()))
        return [replace(result, shift=bits * half)], chosen

    def _denormals(self, number_format):
        return 0 if "flushes" in self.traits else self.setting.denormals(number_format)

    def _values(self, field, waves):
        number_format, words = field.format, waves.read(field)
        bits, sign = number_format.bits, 1 << (number_format.bits - 1)
        if field.extends:
            words = [signed(word, field.bits) & ones(bits) for word in words]
        if "shares_scales" in self.traits and number_format.name == "e8m0":
            words = self._block_scales(words)
        columns = []
        for n in range(field.count):
            kept, flipped = ones(bits - field.absolute), sign if n in field.negated else 0
            codes = [((word >> (bits * n)) & kept) ^ flipped for word in words]
            flushes = number_format.is_float and not self._denormals(number_format) & 1
            if flushes and "reads_all" not in self.traits:
                codes = [number_format.flush(code) for code in codes]
            columns.append(number_format.decode(codes))
        return columns[0] if field.count == 1 else [list(x) for x in zip(*columns, strict=True)]

    def _block_scales(self, words):
        """Lanes 0 to 15 hold the scales, and scale_sel says which byte each half-wave takes."""
        choices = SCALE_BYTES[self.parts[0][1][0].format.bits]
        chosen = choices[self.number("scale_sel")]
        return [words[n & ~16] >> (8 * chosen[n // 16 % 2]) for n in range(len(words))]

    def _float_code(self, number_format, value, got):
        """The result's bits, which are `got` if that is among the right ones."""
        near = value if isinstance(value, Near) else None
        value = near.value if near else value
        if value is ANY or (value != value and not number_format.has_nan):
            return got
        code = self.setting.encode(number_format, value)
        flushes = not self._denormals(number_format) & 2
        scales = self.omod and (self.setting.is_gfx12 or (flushes and not self.setting.ieee_mode))
        if "rounds_first" in self.traits:
            code = number_format.flush(code) if flushes else code
        elif scales or (flushes and "writes_all" not in self.traits):
            code &= number_format.sign if self.setting.is_tiny(number_format, value) else -1
        if scales:
            code = output_modified(code, number_format, self.setting, self.omod)
        if "clamp" in self.modifiers:
            code = clamped(code, number_format, self.setting)
        if code == got:
            return code
        if number_format.is_nan(code):  # Its sign and payload are not checked.
            return got if number_format.is_nan(got) else code
        return got if near and near.allows(number_format, code, got) else code

    def _words(self, field, values, actual):
        number_format, bits = field.format, field.format.bits
        words, got = [0] * len(values), actual.read(field)
        for n in range(field.count):
            column = values if field.count == 1 else [value[n] for value in values]
            if number_format.is_float:
                theirs = [(word >> (bits * n)) & ones(bits) for word in got]
                codes = map(partial(self._float_code, number_format), column, theirs)
            else:
                saturates = "clamp" in self.modifiers and bits > 1
                codes = [number_format.encode(value, saturates) for value in column]
            words = [word | (code << (bits * n)) for word, code in zip(words, codes, strict=True)]
        return words

    def run(self, before, after, actual):
        """Writes its results to `after`. `actual` only picks among right answers, such as NaNs."""
        mask = Field(FORMATS["mask"], 1, register_names("exec", self.setting.lanes))
        active = None if self.is_scalar else before.read(mask)
        for results, sources in self.parts:
            outputs = list(map(self.function, *(self._values(field, before) for field in sources)))
            columns = zip(*outputs, strict=True) if len(results) > 1 else [outputs]
            for field, values in zip(results, columns, strict=True):
                after.write(field, self._words(field, values, actual), active)
