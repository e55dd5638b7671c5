"""Faults of a posterior that R-hat and effective sample sizes can miss, each as a sentence for the user or None."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ....graph import Array
from ....numerics.density import is_extreme
from ....numerics.modes import Survey
from ....numerics.target import Target
from ....runtime.errors import listed
from ..hamiltonian.running import Region, masses
from ..settings import Gates


def too_many_modes(target: Target, survey: Survey, regions: Sequence[Region]) -> str | None:
    """`regions` are those of the modes that the chains do not simply drift out of."""
    if survey.is_complete or len(regions) == 1:
        return None
    return (
        f"{survey.starts} starts kept finding new modes in {_differing(target, regions)}"
        ", so some have surely been missed. Remove the ambiguity with constraints, with more informative priors, "
        "or with fewer components."
    )


def neglected_mode(target: Target, regions: Sequence[Region], modes: Array) -> str | None:
    """`modes` holds the mode of each draw."""
    expected = masses(regions)
    shares = np.bincount(modes.ravel(), minlength=len(regions)) / modes.size
    if not ((expected > Gates.rare) & (shares < Gates.rare * expected)).any():
        return None
    return (
        f"The posterior has {len(regions)} modes in {_differing(target, regions)}, and "
        "the chains could not move between them, so their weights are unknown. Choose one with a constraint or a prior."
    )


def several_modes(target: Target, regions: Sequence[Region]) -> str:
    """For a fit that has failed."""
    return (
        f"The posterior has {len(regions)} modes in {_differing(target, regions)}. In a "
        "mixture, a vague prior lets one component fall empty and wander far from the data: give the components' "
        "means and sds priors on the scale of the data."
    )


def endless_ridge(target: Target, regions: Sequence[Region]) -> str | None:
    for metric in (region.metric for region in regions):
        if len(metric.axes) and metric.stretches.max() > Gates.anisotropy * min(metric.stretches.min(), 1):
            along = np.abs(metric.axes[np.argmax(metric.stretches)])
            return (
                f"The density is flat along a combination of {owners(target, along > 0.1 * along.max())}, which the "
                "data do not identify. Remove one of them, or give them proper priors."
            )
    return None


def stuck(target: Target, points: Array) -> str | None:
    """Chains that never move would pass for constants. `points` has the chains as its first axis."""
    is_still = (points[:, :: len(points[0]) // 8] == points[:, :1]).all(axis=(0, 1))
    if not is_still.any():
        return None
    return (
        f"The chains never moved in {owners(target, is_still)}. A constraint may leave them no room: NUTS needs a "
        "region of positive volume, so write an equality as a derived value, and not as a constraint."
    )


def overflow(values: Mapping[str, Array], walls: int) -> str | None:
    """A wall among huge or tiny numbers is the end of floating point, and not of the support."""
    names = [name for name, x in values.items() if walls and is_extreme(x).any()]
    if not names:
        return None
    return (
        f"The draws of {listed(names)} reach the limits of floating point, so the posterior is improper or too diffuse "
        "to sample. Use a prior that rules out absurdly large and small values."
    )


def _differing(target: Target, regions: Sequence[Region]) -> str:
    gaps = np.ptp([region.metric.centre for region in regions], axis=0) / regions[0].metric.scale
    return owners(target, gaps >= min(gaps.max(), 1))


def owners(target: Target, chosen: Array) -> str:
    return listed([block.name for block in target.blocks if chosen[block.coordinates].any()])
