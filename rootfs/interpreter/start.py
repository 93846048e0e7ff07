"""The entry point, as `start.py new SCRIPT ARG...` or `start.py warm MODULE...`."""

import os
import sys

if __name__ == "__main__":
    here = os.path.dirname(__file__)
    folder, __package__ = os.path.split(here)
    sys.path.insert(0, folder)
    from . import script

    sys.path[:] = [each for each in sys.path if each not in (folder, here)]

    mode, *arguments = sys.argv[1:]
    if mode == "new":
        sys.exit(script.run(arguments))

    from . import shutdown, warm

    shutdown.exit_quickly(script.run(warm.wait_for_job(arguments)))
