"""Using a part of a library without paying for the rest."""

import sys
from importlib.util import find_spec, module_from_spec


def defer_top_level(package: str) -> None:
    """Lets the package's modules be imported, but runs its `__init__` only when one of that file's names is used."""
    if package in sys.modules or not (spec := find_spec(package)) or not (loader := spec.loader):
        return
    module = sys.modules[package] = module_from_spec(spec)

    def run_top_level(name: str) -> object:
        del vars(module)["__getattr__"]
        loader.exec_module(module)
        return getattr(module, name)

    vars(module)["__getattr__"] = run_top_level
