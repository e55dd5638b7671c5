"""A solution, and the samples that are drawn from it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from .. import graph as g
from ..graph import Array, Expr
from ..plan.planner import make_plan
from ..plan.sample import LARGE, Sample
from ..plan.solution import Quadrature, Solution

LARGE_COUNTS = (2**17, 2**14)  # independent draws are cheap, so summaries use more of them than were asked for
LARGE_ELEMENTS = 2**22


@dataclass
class Source:
    """A solution and the samples drawn from it. A posterior shares one with those conditioned on events."""

    solution: Solution
    seed: int
    count: int
    threads: int | None
    predictions: int = 0
    _samples: dict[object, Sample] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_samples": {}}

    @property
    def draws(self) -> Sample:
        if "draws" not in self._samples:
            self._samples["draws"] = Sample(self.solution, self.seed, self.count, self.threads)
        return self._samples["draws"]

    def is_sampled(self, *expressions: Expr) -> bool:
        if (sampled := self.solution.sampled) is None:
            return False
        return not self.solution.ancestors(*self.solution.expand(*expressions)).isdisjoint(sampled.variables)

    def best_sample(self, *expressions: Expr) -> Sample:
        """The draws themselves after MCMC; otherwise as many more as is cheap."""
        expanded = self.solution.expand(*expressions)
        used = self.solution.ancestors(*expanded)
        size = max(
            sum(x.size for x in used),
            *(node.size for node in g.walk(expanded) if node.args),
            *(x.size for x in expanded),
            *(self.solution.width(x) for x in used),
        )
        count = next((count for count in LARGE_COUNTS if count * size <= LARGE_ELEMENTS), 0)
        is_dear = any(x in used and not family.has_closed_forms for x, family in self.solution.conditionals.items())
        if count <= self.count or is_dear or self.is_sampled(*expressions):
            return self.draws
        parts = self.solution.quadratures_of(used)
        return self._large(count, parts[0] if len(parts) == 1 and used.isdisjoint(self.solution.conditionals) else None)

    def _large(self, count: int, refined: Quadrature | None) -> Sample:
        if (key := (count, refined)) not in self._samples:
            self._samples[key] = Sample(self.solution, self.seed, count, self.threads, LARGE, refined)
        return self._samples[key]

    def forget_derived(self) -> None:
        """The solution has gained a variable, which one that was derived from it lacks."""
        self._samples.pop("tails", None)

    def tilted(self, x: Expr, has_variance: Callable[[Expr], Array]) -> Sample | None:
        """Weighted draws that reach further into long tails, if they can be had. One run serves every query."""
        if self.is_sampled(x):
            if "tilted" not in self._samples:
                from .tilted import tilted_sample

                self._samples["tilted"] = tilted_sample(self.draws, has_variance) or self.draws
            return None if self._samples["tilted"] is self.draws else self._samples["tilted"]
        parts = self.solution.quadratures_of(self.solution.ancestors(*self.solution.expand(x)))
        return self._large(self.best_sample(x).count, parts[0]) if len(parts) == 1 else None

    def for_tails(self) -> Sample:
        """The same draws, but with whatever the rules can integrate out known by its conditional."""
        if "tails" not in self._samples:
            solution = _collapsed(self.solution)
            is_same = solution is self.solution
            self._samples["tails"] = self.draws if is_same else Sample(solution, self.seed, self.count, self.threads)
        return self._samples["tails"]


def _collapsed(solution: Solution) -> Solution:
    """Planning again is dear, so it is done only where an improper prior leaves the tails wholly open."""
    if (sampled := solution.sampled) is None or not any(factor.is_improper_prior for factor in sampled.factors):
        return solution
    plan = make_plan(sampled.problem)
    left = tuple(plan.problem.unknowns.values())
    if not plan.steps or any(unknown.name not in sampled.values for unknown in left):
        return solution
    new = Solution(solution.quadratures, replace(sampled, unknowns=left, factors=tuple(plan.problem.factors)))
    for step in reversed(plan.history):
        new.restore(step)
    for x, family in solution.conditionals.items():
        new.add(x, family)
    new.definitions |= zip(solution.definitions, new.expand(*solution.definitions.values()), strict=True)
    return new
