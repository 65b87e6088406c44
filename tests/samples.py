"""Samples read straight from arrays or a formula, with no problem built on them."""

from selectlit.engine.data.reading import read_sample
from selectlit.engine.data.request import request_arrays
from selectlit.engine.formulas.parsing import request_formula


def read_arrays(*arguments, **options):
    return read_sample(request_arrays(*arguments, **options))


def read_formula(*arguments, **options):
    return read_sample(request_formula(*arguments, **options))
