"""GPU matrix instructions on a CPU, over real register layouts, with the hardware's own bits."""

import lazy_loader

__version__ = "0.1.0"

# Each name is imported when it is first used, so that `import emu` loads neither numpy nor LLVM.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    # numpy's import fails if another thread starts on numpy.typing meanwhile, so each waits here.
    import numpy  # noqa: F401

    return _load(name)
