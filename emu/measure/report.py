"""What a comparison found."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from emu.tables import format_table

_HIGH_NOISE = 0.1


class Verdict(StrEnum):
    CONTROL = "control"
    FASTER = "faster"
    SLOWER = "slower"
    TIE = "tie"
    WRONG = "wrong"


@dataclass(frozen=True)
class Timing:
    """One arm, in nanoseconds a call. `ratio` is its speed-up: the control's time over its own.

    A wrong arm is not timed, and has a `mismatch` instead of figures.
    """

    verdict: Verdict
    minimum: float | None = None
    median: float | None = None
    maximum: float | None = None
    ratio: float | None = None
    mismatch: str | None = None


@dataclass(frozen=True)
class Report:
    """`noise` is how far the control differs from itself. `report[name]` is an arm's timing."""

    arms: dict[str, Timing]
    noise: float

    def __getitem__(self, name: str) -> Timing:
        return self.arms[name]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        figures = ("min ns", "median ns", "max ns", "speed-up")
        rows = []
        for name, arm in self.arms.items():
            if arm.mismatch:
                rows.append([name, *[""] * len(figures), f"wrong: {arm.mismatch}"])
            else:
                times = (f"{time:,.1f}" for time in (arm.minimum, arm.median, arm.maximum))
                rows.append([name, *times, f"{arm.ratio:.3g}", arm.verdict])
        table = format_table(("arm", *figures, "verdict"), rows, figures)
        text = f"{table}\nNoise floor {self.noise:.1%}. The check caught a deliberately wrong arm."
        if self.noise > _HIGH_NOISE and any(
            arm.verdict == Verdict.TIE for arm in self.arms.values()
        ):
            text += "\nWith so much noise a tie says little. Repeat it on a quiet machine."
        return text
