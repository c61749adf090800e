"""Check, test and run a project from Python."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["CheckReport", "arun", "check", "run", "sample", "test"]

if TYPE_CHECKING:
    from dpone.api.checking import CheckReport, check, test
    from dpone.api.running import arun, run
    from dpone.api.sampling.runner import sample
else:

    def __getattr__(name: str) -> object:
        """Each is imported on first use, so that a command pays only for its own."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = {"run": "running", "arun": "running", "sample": "sampling.runner"}
        return getattr(import_module(f"{__name__}.{module.get(name, 'checking')}"), name)
