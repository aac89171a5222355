"""`llvm_child.py TRIPLE CHIP` compiles the IR on its input to assembly on its output."""

import sys

import llvmlite.binding as llvm


def main(triple: str, chip: str) -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(chip, opt=3, reloc="pic")
    try:
        module = llvm.parse_assembly(sys.stdin.buffer.read().decode())
        module.triple, module.data_layout = triple, str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        sys.exit(str(error))
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    sys.stdout.buffer.write(machine.emit_assembly(module).encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
