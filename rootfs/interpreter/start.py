"""The entry point, as `start.py new [SCRIPT ARG...]` or `start.py warm MODULE...`.

With no script, the interpreter serves a session.
"""

import os
import sys

if __name__ == "__main__":
    at_start = set(sys.modules)
    here = os.path.dirname(__file__)
    folder, __package__ = os.path.split(here)
    sys.path.insert(0, folder)
    from . import import_graph

    sys.path[:] = [each for each in sys.path if each not in (folder, here)]

    mode, *arguments = sys.argv[1:]
    graph = import_graph.ImportGraph(at_start) if mode == "warm" else None
    from . import script

    if not graph and arguments:
        import_graph.forget_since(at_start)
        sys.exit(script.run(arguments))

    from . import generators

    generators.track()
    from . import session

    if not graph:
        new = session.Session()
        import_graph.forget_since(at_start)
        new.serve()

    from . import shutdown, warm

    arguments, modules = warm.wait_for_job(arguments, graph)
    if not arguments:
        generators.reseed()
        session.Session().serve()
    code = script.run(arguments)
    # The quick way relies on the modules that it was started with.
    if modules.have_been_dropped():
        sys.exit(code)
    shutdown.exit_quickly(code)
