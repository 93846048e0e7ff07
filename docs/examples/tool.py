"""A tool for a model: every call gets a VM of its own, and a failure is text that it can read."""

import mayfly


def run_python(code: str) -> str:
    result = mayfly.run(code, template="base", timeout_seconds=60)
    if result.timed_out:
        return "The code ran out of time."
    return result.stdout + result.stderr


print(run_python("open('note', 'w').write('hello'); print(6 * 7)"), end="")
print(run_python("open('note')").splitlines()[-1])
