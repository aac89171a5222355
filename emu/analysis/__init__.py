"""Passes that watch a kernel run, for faults that would leave an emulator's numbers right and a GPU's wrong.

They read only what `emu.simt.instruction` and `emu.simt.sync` say about an instruction, so they serve
every front end. Start with `checks.py`, which names and orders them, and then `scoreboard.py` and
`waits.py`.
"""
