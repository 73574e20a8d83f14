"""Compares two traces of a step. Whatever differs between them, `jax.jit` would fix at its first value."""

import re
from importlib import import_module
from typing import Any

jax: Any = import_module("jax")
_ADDRESS = r" at 0x[0-9a-fA-F]+"  # of a function, which some releases print


def trace_anew(function: Any, inputs: Any) -> Any:
    """Return what the function now computes of these inputs. The lambda gets past JAX's cache of traces."""
    return jax.make_jaxpr(lambda *traced: function(*traced))(*inputs)


def are_alike(first: Any, second: Any) -> bool:
    """Tell whether two traces have the same operations and the same constants."""
    if re.sub(_ADDRESS, "", str(first)) != re.sub(_ADDRESS, "", str(second)):
        return False
    return all(old is new or (old == new).all() for old, new in zip(first.consts, second.consts))
