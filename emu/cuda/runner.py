"""The steps of a sweep, for one case after another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import prod

from emu.arrays import AnyArray, as_ndarray
from emu.cuda.arms import Buffers, DeviceArm, Loaded
from emu.cuda.driver import Device, DeviceFunction, DriverError, OldDriverError
from emu.cuda.emulation import SmallProblem, UncheckedError, fault_on_emu
from emu.cuda.results import ArmResult, Footprint, Status, Sweep
from emu.cuda.temperature import TemperatureGate
from emu.errors import EmuError
from emu.measure import compare
from emu.measure.results import mismatch
from emu.tiles import Gpu, occupancy
from emu.triton.compiler import Binary, compile_launch
from emu.triton.launch import Launch

INTERRUPTED = "It was interrupted."
_TENSOR_MEMORY_COLUMNS = 512


@dataclass(frozen=True)
class SweepCase:
    """Arms that do one job. `prepare` runs only before a device does, and gives the right output.

    `small` gives the problem on which emu checks an arm, by the arm's name.
    """

    name: str
    arms: Mapping[str, Sequence[Launch]]
    output: AnyArray
    prepare: Callable[[], AnyArray]
    small: Callable[[str], SmallProblem]
    tolerance: float | None = None
    predicted_us: Mapping[str, float] = field(default_factory=dict)
    ruled_out: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class _CompiledArm:
    """An arm that compiled, and its row of the results. A dialled one has its original's `name`."""

    name: str
    row: ArmResult
    launches: Sequence[Launch]
    binaries: Sequence[Binary]


class _CannotGoOnError(Exception):
    """Ends a sweep, and keeps its results."""


@dataclass
class Runner:
    """Fills `result` as it goes, so that whatever stops it, what was measured is kept."""

    result: Sweep
    gpu: Gpu
    device: Device | None
    gate: TemperatureGate | None
    dial: str | bool
    rounds: int
    emulate: bool
    report: Callable[[str], None]

    def run(self, cases: Sequence[SweepCase]) -> None:
        try:
            for case in cases:
                self.result.notes += case.notes
                entries = self._compile(case)
                entries += self._dialled(entries)
                if self.device and entries:
                    with self.device.scope():
                        self._measure(self.device, case, entries)
                elif self.emulate:
                    self._check_on_emu(case, entries)
        except KeyboardInterrupt:
            self.result.stopped = INTERRUPTED
        except _CannotGoOnError as error:
            self.result.stopped = str(error)
        except MemoryError:
            self.result.stopped = "The arrays do not fit in memory. Use smaller sizes."
        notes = [*self.result.notes, *([str(self.gate)] if self.gate else [])]
        self.result.notes = list(dict.fromkeys(notes))

    def _compile(self, case: SweepCase) -> list[_CompiledArm]:
        entries = []
        for name, launches in case.arms.items():
            self.report(f"compiling {name}")
            row = ArmResult(case.name, name, predicted_us=case.predicted_us.get(name))
            self.result.arms.append(row)
            try:
                binaries = [compile_launch(x, self.result.sm) for x in launches]
                entry = _CompiledArm(name, row, launches, binaries)
                row.footprint = self._footprint(entry)
                for binary in entry.binaries:
                    self._require_fit(binary)
                entries.append(entry)
            except EmuError as error:
                row.status, row.reason = Status.CANNOT_LAUNCH, str(error)
        for name, reason in case.ruled_out.items():
            self.result.arms.append(ArmResult(case.name, name, Status.CANNOT_LAUNCH, reason))
        return entries

    def _require_fit(self, binary: Binary) -> None:
        most = self.gpu.limits.shared - self.gpu.limits.reserved
        if binary.shared_bytes > most:
            raise EmuError(
                f"{binary.shared_bytes:,} bytes of shared memory, over the limit of {most:,}."
            )
        if binary.tensor_memory > _TENSOR_MEMORY_COLUMNS:
            raise EmuError(
                f"{binary.tensor_memory} columns of tensor memory, over the limit of "
                f"{_TENSOR_MEMORY_COLUMNS}."
            )
        fit = occupancy(self.gpu, binary.threads // 32, binary.registers, binary.shared_bytes)
        if not fit.blocks_per_sm:
            raise EmuError(f"A block of {binary.threads} threads is over the limit of {fit.limit}.")

    def _footprint(self, entry: _CompiledArm, function: DeviceFunction | None = None) -> Footprint:
        binary = entry.binaries[0]
        shared = binary.shared_bytes
        if self.device and function:
            registers, local = function.registers, function.local_bytes
            blocks = self.device.blocks_per_sm(function, binary.threads, shared)
            shared += function.static_shared_bytes
        else:
            registers, local = binary.registers, binary.local_bytes
            blocks = occupancy(self.gpu, binary.threads // 32, registers, shared).blocks_per_sm
        waves = prod(entry.launches[0].grid) / (blocks * self.gpu.sms) if blocks else None
        return Footprint(registers, local, shared, blocks, waves, function is not None)

    def _dialled(self, entries: Sequence[_CompiledArm]) -> list[_CompiledArm]:
        """The chosen arm again, with just enough shared memory to lose each further block."""
        chosen = next((x for x in entries if self.dial in (True, x.row.name)), None)
        if chosen is None:
            if self.dial:
                self.result.notes.append("The dial is off, since its arm cannot launch.")
            return []
        limits, blocks = self.gpu.limits, self._footprint(chosen).blocks_per_sm
        if blocks == 1:
            self.result.notes.append(f"The dial is off: {chosen.row.name} has one block per SM.")
        dialled = []
        for crowd in range(blocks, 1, -1):
            padded = int(
                (limits.shared // crowd // limits.unit + 1) * limits.unit - limits.reserved
            )
            binaries = [replace(chosen.binaries[0], shared_bytes=padded), *chosen.binaries[1:]]
            row = ArmResult(chosen.row.case, f"{chosen.row.name} at {crowd - 1}/SM")
            entry = _CompiledArm(chosen.name, row, chosen.launches, binaries)
            row.footprint = self._footprint(entry)
            if row.footprint.blocks_per_sm == crowd - 1:  # The granule can skip a count.
                dialled.append(entry)
        self.result.arms += [entry.row for entry in dialled]
        return dialled

    def _check_on_emu(self, case: SweepCase, entries: Sequence[_CompiledArm]) -> None:
        for entry in entries:
            row = entry.row
            self.report(f"checking {row.name}")
            try:
                fault = fault_on_emu(case.small(entry.name), self.result.sm, case.tolerance)
            except UncheckedError as error:
                row.reason = str(error)
                continue
            row.checked_on = "emu"
            if fault:
                row.status, row.reason = Status.WRONG, fault

    def _measure(self, device: Device, case: SweepCase, entries: Sequence[_CompiledArm]) -> None:
        self.report("working out the right result")
        expected, buffers = as_ndarray("expected", case.prepare()), Buffers(device)
        control: dict[str, DeviceArm] = {}
        for entry in entries:
            row = entry.row
            self.report(f"timing {row.name}")
            with _recording_errors(device, row):
                kernels = [
                    Loaded(
                        launch, binary, device.load(binary.cubin, binary.name, binary.shared_bytes)
                    )
                    for launch, binary in zip(entry.launches, entry.binaries, strict=True)
                ]
                row.footprint = self._footprint(entry, kernels[0].function)
                arm = DeviceArm(device, buffers, kernels, case.output, self.result.l2 == "cold")
                fault, row.checked_on = mismatch([arm()], [expected], case.tolerance), "device"
                if fault:
                    row.status, row.reason = Status.WRONG, fault
                    continue
                if not control:  # The first arm that is right.
                    self._prove_check(arm, expected, case.tolerance)
                self._time(row, control | {row.name: arm}, expected, case.tolerance)
                control = control or {row.name: arm}

    def _prove_check(self, arm: DeviceArm, expected: AnyArray, tolerance: float | None) -> None:
        if not mismatch([arm.broken()()], [expected], tolerance):
            raise EmuError(
                "The control passes the check even without its last kernel. Start the output with "
                "other values than the expected ones, such as NaN, or pass a smaller tolerance."
            )
        self.result.notes.append("The check caught a broken arm: the control less its last kernel.")

    def _time(
        self,
        row: ArmResult,
        arms: Mapping[str, DeviceArm],
        expected: AnyArray,
        tolerance: float | None,
    ) -> None:
        celsius = self.gate.wait() if self.gate else None
        try:
            report = compare(arms, [()], lambda: expected, tolerance=tolerance, rounds=self.rounds)
        except DriverError:
            raise
        except EmuError as error:  # The control, which was right before, is now wrong.
            raise _CannotGoOnError(str(error)) from None
        if fault := report[row.name].mismatch:
            row.status, row.reason = Status.WRONG, f"right only at times: {fault}"
        else:
            row.status, row.timing = Status.TIMED, report[row.name]
            row.noise, row.celsius = report.noise, celsius


@contextmanager
def _recording_errors(device: Device, row: ArmResult) -> Iterator[None]:
    """An error ends one arm. A fault in a kernel ends the sweep, as CUDA then refuses everything."""
    try:
        yield
    except OldDriverError as error:
        row.status, row.reason = Status.CANNOT_LAUNCH, "The driver is too old for it."
        raise _CannotGoOnError(
            f"{error} Triton takes another ptxas from TRITON_PTXAS_PATH and "
            "TRITON_PTXAS_BLACKWELL_PATH."
        ) from None
    except DriverError as error:
        row.status, row.reason = Status.CANNOT_LAUNCH, str(error)
        try:
            device.synchronize()
        except DriverError:
            raise _CannotGoOnError(
                f"{row.name} faulted, and CUDA needs a new process after that. Sweep without it."
            ) from None
