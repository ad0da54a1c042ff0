"""How finely a set of numbers was typed, as far as the numbers themselves show it."""

import numpy as np

from stavetool.table import Floats

MOST_DIGITS = 10  # numbers with more were computed
NOISE = 1e-13  # relative: what a few operations leave of a typed number


def half_digits(numbers: Floats) -> Floats:
    """Half the last digit of each, or 0 if they are not rounded.

    Trailing zeros are often left off, so each is taken to have as many significant digits, or else as many
    decimals, as the finest of them.
    """
    sizes = np.abs(numbers[numbers != 0])
    if not len(sizes):
        return np.zeros(numbers.shape)
    leading = np.floor(np.log10(sizes) + NOISE)
    mantissas, digits = sizes / 10**leading, np.ones(len(sizes))
    for _ in range(MOST_DIGITS):
        if not (longer := np.abs(mantissas - mantissas.round()) > NOISE * mantissas).any():
            break
        mantissas, digits = mantissas * 10, digits + longer
    else:
        return np.zeros(numbers.shape)
    exponents = np.full(numbers.shape, (leading + 1 - digits).min())
    exponents[numbers != 0] = np.maximum(leading + 1 - digits.max(), exponents[numbers != 0])
    return np.asarray(0.5 * 10**exponents)
