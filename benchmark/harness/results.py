"""The results file: a line of JSON for each run, appended as the run ends."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median


@dataclass
class Record:
    setup: str  # the machine, the versions and the build of lathe
    part: str
    side: str  # who ran, among those that the part compares
    variant: str = ""  # lathe's precision, or how PyTorch was set up
    figures: dict[str, float] = field(default_factory=dict)
    error: str = ""
    skipped: str = ""


class Runs(list[Record]):
    """A figure that no run has is NaN, so whatever is worked out from it shows as missing too."""

    def where(self, **fields: str) -> "Runs":
        return Runs(run for run in self if all(getattr(run, key) == value for key, value in fields.items()))

    def values(self, figure: str) -> list[float]:
        return [run.figures[figure] for run in self if figure in run.figures]

    def median(self, figure: str) -> float:
        values = self.values(figure)
        return median(values) if values else math.nan

    @property
    def speed(self) -> float:
        return self.median("tokens_per_second")

    @property
    def gib(self) -> float:
        return self.median("peak_bytes") / 2**30

    @property
    def variant(self) -> str:
        return next((run.variant for run in self if run.variant), "")

    def fastest_variant(self) -> "Runs":
        timed = Runs(run for run in self if "tokens_per_second" in run.figures)
        variants = [timed.where(variant=name) for name in {run.variant for run in timed}]
        return max(variants, key=lambda runs: runs.speed, default=Runs())

    def is_last_try(self, run: Record) -> bool:
        """A run that failed before it had a variant is superseded by any later one of its side."""
        tries = self.where(part=run.part, side=run.side) if run.side else self.where(part=run.part)
        return run is (tries.where(variant=run.variant) if run.variant else tries)[-1]


def append(path: Path, record: Record) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        print(json.dumps(asdict(record), ensure_ascii=False), file=file)


def read(path: Path) -> Runs:
    lines = path.read_text().splitlines() if path.exists() else []
    return Runs(Record(**json.loads(line)) for line in lines)


def read_current(path: Path) -> Runs:
    """Each part's runs with the setup that it last had, so that builds are never mixed in one figure."""
    runs = read(path)
    setups = {run.part: run.setup for run in runs}
    return Runs(run for run in runs if run.setup == setups[run.part])
