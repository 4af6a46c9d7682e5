"""A slow, obvious float64 twin of the forward kernel, straight from the textbook formulae."""

from math import factorial

import numpy as np
from scipy.special import wofz

C = 299_792.458


def three_j(j1, j2, j3, m1, m2, m3):
    """Racah's formula."""

    def f(x):
        return factorial(round(x))

    triangle = f(j1 + j2 - j3) * f(j1 - j2 + j3) * f(j2 + j3 - j1) / f(j1 + j2 + j3 + 1)
    norm = f(j1 + m1) * f(j1 - m1) * f(j2 + m2) * f(j2 - m2) * f(j3 + m3) * f(j3 - m3)
    total = 0.0
    for k in range(round(j1 + j2 + j3) + 1):
        terms = (k, j1 + j2 - j3 - k, j1 - m1 - k, j2 + m2 - k, j3 - j2 + m1 + k, j3 - j1 - m2 + k)
        if min(terms) >= 0:
            total += (-1) ** k / np.prod([float(f(term)) for term in terms])
    return (-1) ** round(j1 - j2 - m3) * np.sqrt(triangle * float(norm)) * total


def stokes(parameters, wavelength, lines):
    """(pixel, parameter) to (pixel, stokes, wavelength), for the magnetic element alone."""
    field, gamma, chi, v, width, eta0, a, s0, s1 = np.asarray(parameters, float).T[:9, :, None]
    gamma, chi = np.radians(gamma), np.radians(chi)
    w = {q: 0 for q in (1, 0, -1)}
    for line in lines:
        rest, above = (
            line.wavelength,
            0 if None in (line.excitation, lines[0].excitation) else line.excitation - lines[0].excitation,
        )
        opacity = 10 ** (line.log_gf - lines[0].log_gf - (abs(above) > 0.05) * above * 5040 / 5500)
        doppler = 1e-3 * width * rest / lines[0].wavelength
        for lower in np.arange(-line.j_lower, line.j_lower + 1):
            for q in w:
                if abs(upper := lower + q) <= line.j_upper:
                    strength = 3 * three_j(line.j_upper, line.j_lower, 1, -upper, lower, q) ** 2
                    split = 4.668645e-13 * rest**2 * field * (line.g_lower * lower - line.g_upper * upper)
                    u = (wavelength - rest - rest * v / C - split) / doppler
                    w[q] = w[q] + opacity * strength * wofz(u + 1j * a)
    blue, pi, red = w[1], w[0], w[-1]
    i = 1 + eta0 / 2 * (pi * np.sin(gamma) ** 2 + (blue + red) * (1 + np.cos(gamma) ** 2) / 2).real
    linear = eta0 / 2 * (pi - (blue + red) / 2) * np.sin(gamma) ** 2
    q, u, v = linear * np.cos(2 * chi), linear * np.sin(2 * chi), eta0 / 2 * (red - blue) * np.cos(gamma)
    k = np.array(
        [
            [i, q.real, u.real, v.real],
            [q.real, i, v.imag, -u.imag],
            [u.real, -v.imag, i, q.imag],
            [v.real, u.imag, -q.imag, i],
        ]
    )
    out = s1[:, None] * np.linalg.inv(k.transpose(2, 3, 0, 1))[..., 0].transpose(0, 2, 1)
    out[:, 0] += s0
    return out


def convolved(parameters, wavelength, lines, transmission, reach):
    """Through a response ``transmission(offset from the sample)``, on a 1 mÅ grid."""
    fine = np.arange(wavelength.min() - reach, wavelength.max() + reach, 1e-3)
    matrix = transmission(fine - wavelength[:, None])
    return stokes(parameters, fine, lines) @ (matrix / matrix.sum(axis=1, keepdims=True)).T


def gaussian(fwhm):
    return lambda offset: np.exp(-4 * np.log(2) * (offset / fwhm) ** 2)
