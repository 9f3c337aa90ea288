"""`python -m belay_sdk FILE` serves the agents of a file or a module that does not call `serve`."""

import importlib
import os
import sys

from .serving import serve
from .transport import standard_streams


def main() -> None:
    """Imports the file or the module that the command line names, and serves its agents."""
    if len(sys.argv) != 2:
        sys.exit("usage: python -m belay_sdk FILE_OR_MODULE")
    transport = standard_streams()
    name = sys.argv[1]
    if name.endswith(".py"):
        folder, name = os.path.split(os.path.abspath(name.removesuffix(".py")))
        sys.path.insert(0, folder)
    importlib.import_module(name)
    serve(transport=transport)


main()
