"""The Python package's public names and signatures, from the imported modules."""

import dataclasses
import importlib
import inspect
import os
import re
from collections.abc import Callable, Iterator
from inspect import Parameter

_MODULES = ["lakelatch", "lakelatch.ray"]
_CONSTRUCTED = {"lakelatch.ray.Datasink"}
_HIDDEN_DUNDERS = {"__getstate__", "__setstate__", "__init__", "__repr__"}


def listing() -> Iterator[str]:
    # Ray reads this when it is imported. Nothing here starts it.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    for module in map(importlib.import_module, _MODULES):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield path
            if inspect.isclass(value):
                yield from _class(path, value)
            elif inspect.isfunction(value):
                yield from _function(path, value)


def _class(path: str, cls: type) -> Iterator[str]:
    bases = [base for base in cls.__mro__[:-1] if not base.__name__.startswith("_")]
    yield from (f"{path} is a {base.__name__}" for base in bases[1:])
    documented = re.findall(r"^Attributes:\n((?:    .*\n?)+)", inspect.getdoc(cls) or "", re.M)
    yield from (f"{path}.{name}" for name in re.findall(r"^    (\w+):", "".join(documented), re.M))
    # Users get the other classes' objects from the library.
    if dataclasses.is_dataclass(cls) or issubclass(cls, BaseException) or path in _CONSTRUCTED:
        yield from _function(path, cls.__init__)
    own = [base for base in cls.__mro__ if base.__module__.startswith("lakelatch")]
    for name in {name for base in own for name in vars(base)}:
        value = getattr(cls, name, None)
        is_function = inspect.isfunction(value) or inspect.ismethod(value)
        is_protocol = is_function and name.endswith("__") and name not in _HIDDEN_DUNDERS
        if not name.startswith("_") or (is_protocol and not dataclasses.is_dataclass(cls)):
            yield f"{path}.{name}"
            if is_function:
                yield from _function(f"{path}.{name}", value)


def is_public(parameter: Parameter) -> bool:
    is_optional = parameter.default is not Parameter.empty
    return parameter.name != "self" and not (is_optional and parameter.name.startswith("_"))


def _function(path: str, function: Callable[..., object]) -> Iterator[str]:
    parameters = [it for it in inspect.signature(function).parameters.values() if is_public(it)]
    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    named = [it for it in parameters if it.kind not in variadic]
    required = [it.name for it in named if it.default is Parameter.empty]
    yield f"{path} requires: {', '.join(required) or 'nothing'}"
    for position, parameter in enumerate(parameters):
        if parameter.kind in variadic:
            yield f"{path} takes any {parameter.kind.description} argument"
            continue
        default = "" if parameter.default is Parameter.empty else f"={parameter.default!r}"
        yield f"{path}({parameter.name}{default})"
        if parameter.kind != Parameter.KEYWORD_ONLY:
            yield f"{path}({parameter.name}) is at position {position}"
