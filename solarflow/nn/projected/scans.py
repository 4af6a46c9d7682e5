"""Simulated scans: profiles that share a quiet profile, a noise level and line shifts."""

from dataclasses import replace

import numpy as np

from solarflow.fitting.problem import WEAK_POLARIZATION, Problem
from solarflow.fitting.triage import Block, triage
from solarflow.nn.recipe import Recipe
from solarflow.physics.synthesis import forward_model, synthesize_profiles
from solarflow.simulation.atmospheres import draw_quiet_sun, log_uniform
from solarflow.simulation.distortions import add_noise, distorted_profiles, scan_gain
from solarflow.variables import FILLING, NAMES


def simulate_scan(
    rng: np.random.Generator, recipe: Recipe, count: int, distorted: bool
) -> tuple[Problem, Block, np.ndarray]:
    """The fit that `invert` would set up for a random scan, its pixels, and their true atmospheres."""
    base, instrument = recipe.problem, recipe.problem.instrument
    lines = len(instrument.lines)
    zero = rng.normal(0, 0.4) + instrument.drift * rng.uniform(-1, 1) + rng.normal(0, 0.1, lines)
    # Real lines are not quite where, or quite as strong as, the model takes them to be.
    actual = replace(instrument, lines=[replace(x, log_gf=x.log_gf + rng.normal(0, 0.04)) for x in instrument.lines])
    actual.__dict__["response"] = instrument.response  # slow to tabulate again
    actual_zero, gain = zero + rng.normal(0, 0.05, lines), scan_gain(rng, instrument)

    granules = draw_quiet_sun(rng, 32, instrument.stretch)
    granulation = synthesize_profiles(forward_model(actual, None, actual_zero + rng.normal(0, 0.15)), granules)[:, 0]
    problem = replace(
        base,
        quiet_profile=gain * granulation.mean(axis=0) if base.two_components else None,
        velocity_zero=zero,
        weak_polarization=WEAK_POLARIZATION * rng.uniform(0.5, 1.5),
    )
    truth = recipe.prior.draw(rng, count, instrument.stretch)
    filling = truth[:, FILLING].copy()
    for name, value in base.fixed.items():
        truth[:, NAMES.index(name)] = value

    if not distorted:
        profiles = synthesize_profiles(problem.forward_model(plain=False), truth)
    else:
        if not base.two_components:  # a one-component fit, too, meets unresolved fields on the Sun
            truth[:, FILLING] = np.where(rng.random(count) < 0.5, filling, 1)
        model = forward_model(actual, granulation[:3].mean(axis=0), actual_zero)
        profiles = gain * distorted_profiles(rng, instrument, model, truth, rng.uniform(0.2, 2.2, count))
    noise = np.repeat(log_uniform(rng, 2.5e-4, 4e-3, 1), 4)
    if rng.random() < (0.75 if distorted else 0.2):  # lossy compression and flat fields spoil I
        noise[0] = max(noise[0], log_uniform(rng, 2.5e-3, 1.5e-2, 1)[0])
    problem = problem.for_noise(noise)
    block = triage(problem, add_noise(rng, profiles, noise[:, None]), noise[None, :, None])
    if problem.may_hold_filling:
        block.plain[:] |= rng.random(count) < 0.1
    return problem, block, truth
