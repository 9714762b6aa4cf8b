"""Tell each process of a distributed job who it is, and bind it next to its accelerator."""

__version__ = "0.4.0"
__all__ = ["Job", "Rank", "RankbindError", "detect", "init", "widened"]

TYPE_CHECKING = False

if TYPE_CHECKING:
    from .base.errors import RankbindError
    from .launchers.job import Job
    from .process.rank import Rank
    from .startup.identity import detect
    from .startup.in_program import init, widened
else:
    # Loaded on first use, so that `rankbind run` imports only what it needs.
    _HOMES = {
        "Job": "launchers.job",
        "Rank": "process.rank",
        "RankbindError": "base.errors",
        "detect": "startup.identity",
        "init": "startup.in_program",
        "widened": "startup.in_program",
    }

    def __getattr__(name):
        if name not in (*_HOMES, "torch", "jax", "lightning"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return import_module(f"{__name__}.{name}")

    def __dir__():
        return [*__all__, "__version__"]
