"""Handing a problem to a sampler, which keeps to one labelling where the problem has symmetries."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from .. import distributions as d
from ..engines.protocol import NeedsLabels, Options, Outcome, Sampled
from ..graph import Array
from ..ir import sufficient
from ..ir.problem import Problem
from .gibbs import Derived, derive_sweep
from .labelling import Labelling, choose_labelling
from .preconditioning import preconditioned_target
from .symmetry import Symmetries

if TYPE_CHECKING:
    from ..engines.mcmc.driver import Chains

Values = dict[str, Array]


class _Symmetric(Exception):
    """The search for modes has met a copy of one, and the fit starts again within one labelling."""


class _OrderMatters(Exception):
    """Components that were freed of their order turn out to differ, and the fit starts again with it."""


class _Watcher:
    """Looks for symmetries once a search gives cause, so that other fits pay nothing for it."""

    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self.options = problem, options
        self.labelling: Labelling | None = None
        self.modes: list[Values] = []
        self.is_ordered = any(isinstance(u.support, d.Ordered) for u in problem.unknowns.values())
        self.has_weights = any(isinstance(u.support, d.Simplex) for u in problem.unknowns.values())

    @cached_property
    def symmetries(self) -> Symmetries:
        return Symmetries(self.problem)

    def __call__(self, modes: list[Callable[[], Values]]) -> None:
        if len(modes) > 1 or (self.has_weights and not self.is_ordered and not self.labelling):
            draws = [about() for about in modes]
            self.modes = [{name: x[0] for name, x in each.items()} for each in draws]
            found = self.symmetries.confirmed(*draws) if self.symmetries and not self.labelling else None
            if found and (labelling := choose_labelling(found, draws[0])):
                self.labelling, self.modes = labelling, [labelling.folded(self.modes[0])]
                raise _Symmetric
            if len(modes) > 1:
                self.ask_for_labels(False)

    def ask_for_labels(self, is_last_resort: bool) -> None:
        if self.options.may_ask_for_labels and (self.labelling or Symmetries(self.problem, True, False).ordered):
            raise NeedsLabels(self.modes if len(self.modes) > 1 else (), is_last_resort)


def by_nuts(problem: Problem, options: Options) -> Outcome:
    from ..engines.mcmc import nuts

    reduced = sufficient.reduced(problem)
    watcher = _Watcher(reduced, options)
    rest = options.draws, options.seed, options.threads, watcher, options.share
    target, story = preconditioned_target(reduced, options.init)
    try:
        chains = nuts.sample(target, *rest)
    except _Symmetric:
        assert watcher.labelling is not None
        if watcher.labelling.has_sticks:
            watcher.ask_for_labels(True)
        chains = nuts.sample(watcher.labelling.target(reduced, watcher.modes[0]), *rest)
        chains, story = replace(chains, values=watcher.labelling.folded(chains.values)), []
    if chains.problems:
        watcher.ask_for_labels(True)
    return _outcome("nuts", problem, chains, " ".join(["by NUTS, on generated code.", *story]), watcher.labelling)


def by_sweeps(name: str, problem: Problem, options: Options, is_conditional: bool, frees: bool = True) -> Outcome:
    """Sweeps are free to change labels, and their draws are put in order before they are checked."""
    symmetries, chosen = Symmetries(problem, frees), []
    derived = derive_sweep(symmetries.rows.problem, is_conditional, options.init, options.modes)

    def relabel(values: Values) -> Values:
        confirmed = symmetries.confirmed(values)
        if symmetries.ordered and confirmed.components != symmetries.components:
            raise _OrderMatters
        chosen.append(labelling := choose_labelling(confirmed, values))
        return labelling.folded(values) if labelling else values

    if symmetries:
        derived = replace(derived, sweep=replace(derived.sweep, relabel=relabel))
    try:
        return run_sweeps(
            name, problem, options, derived, lambda: chosen[-1] if chosen and not symmetries.ordered else None
        )
    except _OrderMatters:
        return by_sweeps(name, problem, options, is_conditional, frees=False)


def run_sweeps(
    name: str,
    problem: Problem,
    options: Options,
    derived: Derived,
    labelling: Callable[[], Labelling | None] = lambda: None,
) -> Outcome:
    from ..engines.mcmc.gibbs.sampling import sample

    chains = sample(derived.sweep, options.draws, options.seed, options.threads, options.share)
    return _outcome(name, problem, chains, "\n   - ".join(["in compiled Gibbs sweeps:", *derived.story]), labelling())


def _outcome(name: str, problem: Problem, chains: Chains, how: str, labelling: Labelling | None) -> Outcome:
    order = labelling.describe() if labelling else ""
    found = chains.values, chains.statistics, chains.diagnostics.worst, tuple(chains.problems), chains.geometry, order
    part = Sampled(tuple(problem.unknowns.values()), tuple(problem.factors), name, *found)
    story = [f"Sampled {problem.names} ({problem.dimension:,} dimensions) {how}", *filter(None, [order]), *chains.notes]
    return Outcome(part, story, chains.diagnostics.evaluations)
