"""Starts the `graphtroupe` command, even if a user's `ui.py` or `graphs.py` comes first on the path."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def main() -> int:
    for name in ("graphs", "ui"):
        spec = PathFinder.find_spec(name, [os.path.dirname(__file__)])
        assert spec is not None and spec.loader is not None
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])

    from ui import cli

    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
