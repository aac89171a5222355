"""Launches on a device, as arms for `emu.measure`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emu.arrays import AnyArray
from emu.cuda.driver import Device, DeviceFunction
from emu.measure import Arm
from emu.measure.arms import ArmArguments
from emu.triton.compiler import Binary
from emu.triton.launch import Launch


def place(array: AnyArray) -> tuple[int, int]:
    """Views of the same bytes, such as an array and its transpose, are one buffer on the device."""
    return array.ctypes.data, array.nbytes


class Buffers:
    """The device's copy of each host array."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._addresses: dict[tuple[int, int], int] = {}

    def address(self, array: AnyArray) -> int:
        if place(array) not in self._addresses:
            self._addresses[place(array)] = self._device.allocate(array.nbytes)
        return self._addresses[place(array)]

    def parameters(self, launch: Launch) -> list[np.generic]:
        """With an address for each array, and none for Triton's two kinds of scratch space."""

        def scalar(value: AnyArray | np.generic | None) -> np.generic:
            if isinstance(value, np.generic):
                return value
            return np.uint64(0 if value is None else self.address(value))

        return [scalar(value) for value in (*launch.parameters, None, None)]


@dataclass(frozen=True)
class Loaded:
    launch: Launch
    binary: Binary
    function: DeviceFunction


class DeviceArm(Arm):
    """Kernels that run in turn, and leave their result in the device's copy of `output`."""

    def __init__(
        self,
        device: Device,
        buffers: Buffers,
        kernels: Sequence[Loaded],
        output: AnyArray,
        is_cold: bool,
    ) -> None:
        self._is_cold = is_cold
        self._device, self._buffers, self._output = device, buffers, output
        self.kernels = kernels
        self._graphs: dict[int, Any] = {}
        # Made here, since nothing may be allocated while a graph is recorded.
        self._parameters = [buffers.parameters(kernel.launch) for kernel in kernels]

    def __call__(self, *arguments: Any) -> AnyArray:
        """Starts from the host's arrays, so that no earlier arm's result can pass for this one's."""
        arrays = [self._output, *(x for kernel in self.kernels for x in kernel.launch.arrays)]
        for array in {place(array): array for array in arrays}.values():
            self._device.upload(self._buffers.address(array), array)
        self._launch(1)
        result = np.empty_like(self._output)
        self._device.download(self._buffers.address(self._output), result)
        return result

    def seconds(self, inputs: Sequence[ArmArguments], passes: int) -> float:
        runs = passes * len(inputs)
        if self._is_cold:
            return runs * self._device.cold_seconds(self._graph(1), runs)
        return self._device.seconds(self._graph(runs))

    def broken(self) -> "DeviceArm":
        """The same without its last kernel."""
        return DeviceArm(
            self._device, self._buffers, self.kernels[:-1], self._output, self._is_cold
        )

    def _graph(self, runs: int) -> Any:
        if runs not in self._graphs:
            self._graphs[runs] = self._device.record(lambda: self._launch(runs))
        return self._graphs[runs]

    def _launch(self, runs: int) -> None:
        for _ in range(runs):
            for kernel, parameters in zip(self.kernels, self._parameters, strict=True):
                grid, binary = kernel.launch.grid, kernel.binary
                if all(grid):  # Triton skips an empty grid, which the driver would refuse.
                    self._device.launch(
                        kernel.function, grid, binary.threads, parameters, binary.shared_bytes
                    )
