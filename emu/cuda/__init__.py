"""All that talks to an NVIDIA GPU or to Triton. Importing it needs neither."""

from emu.cuda.attention import sweep_attention
from emu.cuda.autotune import pruner
from emu.cuda.gemm import sweep_gemm
from emu.cuda.launch import Launch
from emu.cuda.local import local_gpu
from emu.cuda.results import ArmResult, Footprint, Status, Sweep
from emu.cuda.sweeps import sweep

__all__ = [
    "ArmResult",
    "Footprint",
    "Launch",
    "Status",
    "Sweep",
    "local_gpu",
    "pruner",
    "sweep",
    "sweep_attention",
    "sweep_gemm",
]
