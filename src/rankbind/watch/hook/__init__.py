"""What runs inside a rank's own Python, which may be 3.8 and need not have rankbind.

`folder.py` copies this package beside a `sitecustomize`. It imports nothing of rankbind, and of the
standard library only what is loaded anyway or written in C.

A script must not be able to tell that it is watched. So nothing here keeps a reference to a frame
or an object of the script, opens a file from its own thread, or sends the script a signal.
"""

import sys

# What the hook's code gives as its file. Tools such as coverage leave out a name in angle brackets.
# `warnings` and `logging` skip frames whose name has the last two words, when they seek the caller.
CODE_NAME = "<rankbind hook, like importlib _bootstrap>"


def start(folder: str) -> None:
    """In a rank, load the rest of the package under `CODE_NAME`, and install it."""
    machinery, builtin = sys.modules["_frozen_importlib_external"], sys.modules["_imp"]

    class Loader(machinery.SourceFileLoader):  # type: ignore[name-defined,misc]
        def get_code(self, name: str) -> object:
            code = super().get_code(name)
            builtin._fix_co_filename(code, CODE_NAME)
            return code

    sys.path_importer_cache[__path__[0]] = machinery.FileFinder(__path__[0], (Loader, [".py"]))
    __import__(f"{__name__}.install").install.install(folder)
