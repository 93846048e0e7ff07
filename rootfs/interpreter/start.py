"""The entry point, as `start.py new [SCRIPT ARG...]` or `start.py warm MODULE...`.

With no script, the interpreter serves a session.
"""

import os
import sys

if __name__ == "__main__":
    here = os.path.dirname(__file__)
    folder, __package__ = os.path.split(here)
    sys.path.insert(0, folder)
    from . import script

    sys.path[:] = [each for each in sys.path if each not in (folder, here)]

    mode, *arguments = sys.argv[1:]
    if mode == "new" and arguments:
        sys.exit(script.run(arguments))

    from . import session

    if mode == "new":
        session.Session([]).serve()

    from . import shutdown, warm

    arguments, reseeders = warm.wait_for_job(arguments)
    if not arguments:
        session.Session(reseeders).serve()
    shutdown.exit_quickly(script.run(arguments))
