"""Triton's side of emu. Importing it does not need Triton.

Start at `context.py`, whose `device` installs `driver.py`. Triton compiles as for a GPU, and
`launcher.py` turns its arguments into a launch, on the memory that `pointers.py` finds. `make_driver`
picks a vendor, from `hip.py` or `cuda.py`. `torch_cuda.py` is the stand-in for
torch's GPU. `emulated.py` uses the driver for one call.

`launch.py`, `compiler.py` and `kernels/` serve `emu.cuda`, which launches on a real GPU without torch.
"""
