"""The GPU of this computer, as the tile selector sees it."""

from dataclasses import replace

from emu.cuda.driver import Device
from emu.errors import EmuError
from emu.tiles import Gpu, find_gpu


def local_gpu(index: int = 0) -> Gpu:
    with Device(index) as device:
        return describe(device)


def describe(device: Device) -> Gpu:
    sm = 120 if device.sm == 121 else device.sm  # Their limits are equal.
    try:
        version = find_gpu(f"sm_{sm}")
    except EmuError:
        raise EmuError(
            f"The limits of {device.name}, an sm_{device.sm}, are not known. Name a GPU to model "
            "or compile for, such as h100."
        ) from None
    # Memory moves a bus of bits twice in each cycle. Some integrated GPUs report no clock.
    bus = device.attribute("MEMORY_CLOCK_RATE") * device.attribute("GLOBAL_MEMORY_BUS_WIDTH")
    return replace(
        version,
        name=device.name,
        sms=device.attribute("MULTIPROCESSOR_COUNT"),
        ghz=device.attribute("CLOCK_RATE") / 1e6 or version.ghz,
        gb_per_s=2 * bus / 8 / 1e6 or version.gb_per_s,
        l2_mib=device.attribute("L2_CACHE_SIZE") / 2**20 or version.l2_mib,
        float_share=0.5 if "GeForce" in device.name else 1.0,
    )
