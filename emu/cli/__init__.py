"""The `emu` command: arguments in, tables out."""
