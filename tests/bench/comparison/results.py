"""Samples, and what is made of them: medians, ratios, verdicts and the table."""

from __future__ import annotations

import dataclasses
import json
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

FORMAT_VERSION = 1

OURS = "rpcrdma"
CEILING = "do-nothing"
BASELINE = "baseline"

# A row is also met at this share of what the do-nothing server reaches with the same client.
SHARE_OF_CEILING = 0.9


@dataclass
class Result:
    """One row: each contender's figure in each round."""

    name: str
    title: str
    unit: str
    against: str
    target: float | None  # How many times better than `against` we mean to be. None for a limit.
    lower_is_better: bool = False
    bound: float | None = None  # A figure to reach, in place of a target.
    samples: dict[str, list[float]] = field(default_factory=dict)
    # The share of the machine's processor time that other programs took meanwhile.
    disturbance: float = 0.0
    load_average: float = 0.0

    def median(self, contender: str) -> float:
        return statistics.median(self.samples[contender])

    def spread(self, contender: str) -> float:
        """Half the range, as a share of the median."""
        figures = self.samples[contender]
        return (max(figures) - min(figures)) / 2 / self.median(contender)

    def ratio(self, contender: str) -> float:
        """How many times better than that contender we are."""
        quotient = self.median(OURS) / self.median(contender)
        return 1 / quotient if self.lower_is_better else quotient

    def rival(self) -> str:
        """The best of the contenders whose names begin with `against`, or "" if none has run."""
        return min((name for name in self.samples if name.startswith(self.against)), key=self.ratio, default="")

    def verdict(self) -> str:
        if self.bound is not None:
            is_met = self.median(OURS) <= self.bound if self.lower_is_better else self.median(OURS) >= self.bound
            return f"target {spell(self.bound)}: {'met' if is_met else 'MISSED'}"
        if self.target is None:
            return f"the limit, {spell(abs(self.median(OURS) - self.median(self.rival())))} {self.unit} away"
        return f"target {self.target:.2f}x: {self.outcome(self.target)}"

    def outcome(self, target: float) -> str:
        if self.ratio(self.rival()) >= target:
            return "met"
        if CEILING in self.samples and self.ratio(CEILING) >= SHARE_OF_CEILING:
            return "met (client-bound)"
        return "MISSED"


def spell(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def describe(result: Result) -> str:
    lines = [
        f"{result.name}: {result.title} "
        f"[others and the hypervisor took {result.disturbance:.0%}; load {result.load_average:.1f}]"
    ]
    for contender in result.samples:
        line = (
            f"  {contender:<26}{spell(result.median(contender)):>11} {result.unit:<8}"
            f"±{result.spread(contender):<5.0%}"
        )
        if contender != OURS:
            line += f"{result.ratio(contender):6.2f}x"
        if contender == (result.rival() if result.bound is None else OURS):
            line += f"  {result.verdict()}"
        lines.append(line.rstrip())
    return "\n".join(lines)


def load(path: Path) -> list[Result]:
    stored = json.loads(path.read_text())
    if stored["version"] != FORMAT_VERSION:
        raise SystemExit(f"{path} is of another version of compare; measure again")
    return [Result(**row) for row in stored["rows"]]


def save(path: Path, results: Iterable[Result]) -> None:
    """Rows that the file has already are replaced, and its others are kept."""
    rows = {result.name: result for result in (load(path) if path.exists() else [])}
    rows.update((result.name, result) for result in results)
    lines = ",\n".join(json.dumps(dataclasses.asdict(row)) for row in rows.values())
    path.write_text(f'{{"version": {FORMAT_VERSION}, "rows": [\n{lines}\n]}}\n')
