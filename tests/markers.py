"""Marks for the tests that need a library without wheels for every supported Python."""

import sys
from importlib.util import find_spec

import pytest

requires_glum = pytest.mark.skipif(
    sys.version_info >= (3, 15) and find_spec("glum") is None,
    reason="the logistic and Poisson lasso needs glum, which has no wheel for Python 3.15",
)


def mark_lasso_families(*families):
    """`families` as test parameters, with `requires_glum` on all but "gaussian"."""
    return [
        pytest.param(name, marks=() if name == "gaussian" else requires_glum) for name in families
    ]
