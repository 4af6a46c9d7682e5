import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

from solarflow import SolarflowError, turchin

KNOTS = 1 + 3 * np.linspace(0, 1, 14) ** 1.5
BASES = {
    "splines": turchin.CubicSplines(KNOTS),
    "pinned": turchin.CubicSplines(KNOTS, ("dirichlet", "free")),
    "quintic": turchin.Splines(KNOTS, 5, "dirichlet"),
    "bernstein": turchin.Bernstein(1, 4, 9),
    "legendre": turchin.Legendre(1, 4, 9),
    "fourier": turchin.Fourier(1, 4, 5),
}
BLURS = [name for name in turchin.KERNELS if name != "heaviside"]


@pytest.mark.parametrize("name", BASES)
@pytest.mark.parametrize("order", [0, 1, 2])
def test_omega_is_the_integral_of_the_squared_derivative(name, order):
    basis, x = BASES[name], np.linspace(1, 4, 20001)
    coefficients = np.random.default_rng(order).normal(size=len(basis))
    values = basis(x) @ coefficients
    for _ in range(order):
        values = np.gradient(values, x, edge_order=2)
    assert coefficients @ basis.omega(order) @ coefficients == pytest.approx(np.trapezoid(values**2, x), rel=2e-3)


@pytest.mark.parametrize("basis", [*BASES.values(), turchin.Bins(KNOTS)], ids=[*BASES, "bins"])
@pytest.mark.parametrize("order", range(6))
def test_each_basis_knows_its_null_space(basis, order):
    assert basis.penalty(order).rank == turchin.Penalty.from_rows(basis._roughness(order)).rank


def test_differences_stand_in_for_derivatives_that_a_basis_lacks():
    edges = 3 * np.linspace(0, 1, 301) ** 1.3
    values = np.sin((edges[1:] + edges[:-1]) / 2)
    assert values @ turchin.Bins(edges).omega(2) @ values == pytest.approx(1.5 - np.sin(6) / 4, rel=0.01)


@given(st.lists(st.floats(1e-3, 1), min_size=4, max_size=30), st.sampled_from([0, 1]))
def test_splines_on_any_knots_sum_to_one_and_vanish_outside(steps, side):
    knots = np.cumsum(steps)
    np.testing.assert_allclose(turchin.CubicSplines(knots)(np.linspace(*knots[[0, -1]], 50)).sum(axis=1), 1)
    pinned = turchin.CubicSplines(knots, ("free", "dirichlet") if side else ("dirichlet", "free"))
    np.testing.assert_allclose(pinned(knots[[0, -1]]).sum(axis=1), [side, 1 - side], atol=1e-12)
    assert not pinned([knots[0] - 0.1, knots[-1] + 0.1]).any()


@pytest.mark.parametrize("name", BLURS)
def test_named_kernels_have_unit_area_and_the_stated_width(name):
    kernel = turchin.Kernel(name, 0.3)
    assert kernel(0.149, 0) > kernel(0, 0) / 2 > kernel(0.151, 0)
    np.testing.assert_allclose(turchin.discretize(kernel, BASES["splines"], [0.9, 1, 2.2, 4]).sum(axis=1), 1, atol=1e-9)


@pytest.mark.parametrize("basis", [BASES["splines"], BASES["fourier"], BASES["legendre"], turchin.Bins(KNOTS)])
def test_a_function_with_unannounced_jumps_is_integrated_exactly(basis):
    def kernel(x, y):
        return math.exp(-x) if y - 0.137 < x < y + 0.411 else 0.0

    found = turchin.discretize(kernel, basis, [2.0])[0]
    inside = [point for point in basis.breaks if 1.863 < point < 2.411]
    expected = [
        quad(lambda x, n=n: math.exp(-x) * basis(x)[n], 1.863, 2.411, points=inside)[0] for n in range(len(basis))
    ]
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("width", [1e-2, 1e-6])
def test_a_narrow_kernel_is_not_missed(width):
    basis, y = BASES["splines"], np.array([1.7, 3.14])
    for kernel in (turchin.Kernel("gaussian", width), lambda x, y: turchin.Kernel("gaussian", width)(x, y)):
        np.testing.assert_allclose(turchin.discretize(kernel, basis, y), basis(y), atol=10 * width**2 + 1e-8)


def test_abels_singular_kernel():
    found = turchin.discretize(lambda x, y: np.where(x < y, abs(y - x) ** -0.5, 0), BASES["splines"], [2.0, 3.5])
    np.testing.assert_allclose(found.sum(axis=1), 2 * np.sqrt([1, 2.5]), rtol=1e-5)


def test_edges_may_be_cut_or_renormalized():
    areas = [
        turchin.discretize("gaussian", BASES["splines"], [1.0], 0.2, edges).sum() for edges in ("zero", "renormalize")
    ]
    np.testing.assert_allclose(areas, [0.5, 1])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: turchin.CubicSplines([0, 2, 1, 3]), "each above"),
        (lambda: turchin.CubicSplines(KNOTS, "neumann"), "dirichlet"),
        (lambda: turchin.Legendre(0, 1, 1).omega(2), "larger basis"),
        (lambda: turchin.Kernel("gaussian"), "width"),
        (lambda: turchin.Kernel("gauss", 1), "Unknown kernel"),
        (lambda: turchin.discretize(lambda x, y: x * np.nan, BASES["splines"], [2]), "finite"),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises(SolarflowError, match=message):
        build()
