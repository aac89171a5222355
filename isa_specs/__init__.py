"""Facts about instructions, as TOML. Private to emu: `emu.isa` reads them."""
