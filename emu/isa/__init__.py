"""What the hardware defines: targets, matrix instruction forms, register layouts and number formats.

The facts are TOML, in `isa_specs/`. Start at `rows.py` and `catalogue.py`, which turn a row into a
`Form`, and then `layout.py`. `syntax.py`, `modifiers.py` and `decode.py` read AMD's assembly.
"""
