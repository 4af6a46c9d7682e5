"""SIMD arithmetic for numba kernels, with one pixel in each lane."""
