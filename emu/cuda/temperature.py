"""Waits for a GPU to cool before each arm, since a hot one lowers its clock."""

import time
from contextlib import suppress
from typing import Any

from emu.errors import EmuError
from emu.extras import require

_MARGIN = 3
_POLL_SECONDS = 0.25


class TemperatureGate:
    """`limit` is in °C; None is a little over the temperature now. `seconds` bounds each wait."""

    def __init__(self, bus_id: str, limit: int | None, seconds: float) -> None:
        self._seconds, self._time_outs, self._limit = seconds, 0, limit or 0
        self._nvml: Any = None
        self._off = "" if seconds else "its wait is 0"
        if seconds:
            try:
                self._open(bus_id)
            except EmuError as error:
                self._off = str(error)
        if (celsius := self._read()) is not None and limit is None:
            self._limit = celsius + _MARGIN

    def wait(self) -> int | None:
        """The temperature at the end of the wait, or None if the gate is off."""
        deadline = time.monotonic() + self._seconds
        while (celsius := self._read()) is not None and celsius > self._limit:
            if (left := deadline - time.monotonic()) <= 0:
                self._time_outs += 1
                break
            time.sleep(min(_POLL_SECONDS, left))
        return celsius

    def close(self) -> None:
        if self._nvml:
            with suppress(self._nvml.NVMLError):
                self._nvml.nvmlShutdown()

    def __str__(self) -> str:
        if self._off:
            return f"The temperature gate is off: {self._off.rstrip('.')}."
        late = f" It gave up before {self._time_outs} of the arms." if self._time_outs else ""
        return f"The temperature gate waits up to {self._seconds:g} s for {self._limit} °C.{late}"

    def _open(self, bus_id: str) -> None:
        nvml = require("pynvml")
        try:
            nvml.nvmlInit()
            self._nvml = nvml
            # NVML numbers devices otherwise than CUDA, and ignores CUDA_VISIBLE_DEVICES.
            self._handle = nvml.nvmlDeviceGetHandleByPciBusId(bus_id)
        except nvml.NVMLError as error:
            self._off = f"NVML says {error}"

    def _read(self) -> int | None:
        if not self._off:
            try:
                place = self._handle, self._nvml.NVML_TEMPERATURE_GPU
                # Older drivers and bindings lack the first call, and CUDA 14 drops the second.
                with suppress(AttributeError, self._nvml.NVMLError):
                    return int(self._nvml.nvmlDeviceGetTemperatureV(*place))
                return int(self._nvml.nvmlDeviceGetTemperature(*place))
            except self._nvml.NVMLError as error:
                self._off = f"NVML says {error}"
        return None
