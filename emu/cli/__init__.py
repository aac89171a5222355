"""The `emu` command: arguments in, tables out.

Start at `main.py`, which lists the commands. Each is a module with `add_arguments` and `main`.
They share `arguments.py`, `files.py` and `output.py`.
"""
