"""`llvm_child.py TRIPLE CHIP` compiles the IR on its input to assembly on its output.

With `FEATURES NAME` it prints JSON instead: that function's types, and its assembly if there is a chip.
"""

import json
import re
import sys
from typing import Any

import llvmlite.binding as llvm

_BYVAL = re.compile(r"byval\((.*)\)")
_LDS_VARIABLE = re.compile(r"(?m)^@.* addrspace\(3\) (?:global|constant) .*")
_FLOATS = {"half": "float16", "bfloat": "bfloat16", "float": "float32", "double": "float64"}


def main(triple: str, chip: str, features: str = "", name: str | None = None) -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple)
    machine = target.create_target_machine(chip, features, opt=3, reloc="pic")
    try:
        module = llvm.parse_assembly(sys.stdin.buffer.read().decode())
        module.triple, module.data_layout = triple, str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        sys.exit(str(error))
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    if name is None:
        passes.getModulePassManager().run(module, passes)
        sys.stdout.buffer.write(machine.emit_assembly(module).encode())
        return
    facts = _signature(module, module.get_function(name), machine.target_data)
    if chip:
        _keep_only(module, name, passes)
        if triple.endswith("amdhsa"):
            module, facts["lds"] = _with_lds_addresses(module, machine.target_data)
        else:
            facts["lds"] = _most_lds(module, machine.target_data)
        facts["assembly"] = machine.emit_assembly(module)
    json.dump(facts, sys.stdout)


def _signature(module: Any, function: Any, layout: Any) -> dict[str, Any]:
    header, _, body = re.sub(r"(?m)^;.*\n", "", str(function)).strip().partition("\n")
    before_name, parameters, unnamed = header.partition("@")[0].split(), [], 0
    for argument in function.arguments:
        attributes = b" ".join(argument.attributes).decode()
        copied = next(filter(None, (_BYVAL.match(x.decode()) for x in argument.attributes)), None)
        stored = argument.type
        if copied:
            holder = llvm.parse_assembly(
                f"{module}\n@emu.byval = external global {copied[1]}", llvm.create_context()
            )
            stored = holder.get_global_variable("emu.byval").global_value_type
        alignment = re.search(r"\balign (\d+)", attributes)
        label, unnamed = argument.name or str(unnamed), unnamed + (not argument.name)
        parameters.append(
            {
                "type": _described(argument.type, layout),
                "size": layout.get_abi_size(stored),
                "alignment": int(alignment[1]) if alignment else layout.get_abi_alignment(stored),
                "attributes": re.findall(r"\b(?:inreg|signext|zeroext|byval)\b", attributes),
                "is_used": not body or bool(re.search(rf'%"?{re.escape(label)}(?![-\w.$])', body)),
            }
        )
    type = function.global_value_type
    result = type.get_function_return()
    if type.is_function_vararg:
        sys.exit("emu cannot pass variable arguments.")
    return {
        "parameters": parameters,
        "result": {
            "type": _described(result, layout),
            "size": 0 if str(result) == "void" else layout.get_abi_size(result),
            "attributes": [x for x in ("signext", "zeroext") if x in before_name],
        },
        "attributes": re.findall(
            r'"([^"]+)"(?:="([^"]*)")?', b" ".join(function.attributes).decode()
        ),
    }


def _described(type: Any, layout: Any, offset: int = 0) -> Any:
    """A list for a struct or an array, and otherwise the members of a `Field`."""
    name = str(type)
    if name == "void":
        return []
    if type.is_struct:
        members = enumerate(type.elements)
        return [
            _described(x, layout, offset + layout.get_element_offset(type, n)) for n, x in members
        ]
    if type.is_array or type.is_vector:
        element, count = next(iter(type.elements)), type.element_count
        if type.is_vector:
            return {**_described(element, layout, offset), "length": count}
        pitch = layout.get_abi_size(element)
        return [_described(element, layout, offset + n * pitch) for n in range(count)]
    if type.is_pointer:
        space, bits = int(re.sub(r"\D", "", name) or 0), 8 * layout.get_abi_size(type)
        if bits <= 128:
            return {"kind": "pointer", "bits": bits, "space": space, "offset": offset}
    elif name in _FLOATS or re.fullmatch(r"i\d+", name):
        return {"kind": _FLOATS.get(name, "int"), "bits": type.type_width, "offset": offset}
    sys.exit(f"emu cannot pass a value of the type {name}.")


def _keep_only(module: Any, name: str, passes: Any) -> None:
    """Drops what the function does not need. Nothing is optimised, so it compiles as under llc."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.linkage != llvm.Linkage.appending:
            value.linkage = "external" if value.name == name else "internal"
    manager = llvm.create_new_module_pass_manager()
    manager.add_global_dead_code_eliminate_pass()
    manager.run(module, passes)


def _with_lds_addresses(module: Any, layout: Any) -> tuple[Any, int]:
    """LLVM places a variable in LDS only for a kernel, and makes a lone function trap at it."""
    text, end = str(module), 0
    variables = _lds_variables(module)
    for variable in sorted(variables, key=lambda x: not layout.get_abi_size(x.global_value_type)):
        line, type = str(variable).strip(), variable.global_value_type
        if placed := re.search(r"!absolute_symbol (!\d+)", line):
            start = int(re.findall(rf"(?m)^{placed[1]} = !{{i\d+ (\d+)", text)[0])
        else:
            start = end + -end % _alignment(variable, layout)
            text = text.replace(
                f"{line}\n", f"{line}, !absolute_symbol !{{i32 {start}, i32 {start + 1}}}\n"
            )
        end = max(end, start + layout.get_abi_size(type))
    return (llvm.parse_assembly(text, llvm.create_context()) if variables else module), end


def _most_lds(module: Any, layout: Any) -> int:
    """Enough for a shader's variables, in whatever order LLVM places them."""
    variables = _lds_variables(module)
    sizes = (layout.get_abi_size(x.global_value_type) for x in variables)
    step = max((_alignment(x, layout) for x in variables), default=1)
    return sum(size + -size % step for size in sizes)


def _lds_variables(module: Any) -> list[Any]:
    return [x for x in module.global_variables if _LDS_VARIABLE.match(str(x))]


def _alignment(variable: Any, layout: Any) -> int:
    own = re.search(r", align (\d+)", str(variable))
    return max(int(own[1]) if own else 1, int(layout.get_abi_alignment(variable.global_value_type)))


if __name__ == "__main__":
    main(*sys.argv[1:])
