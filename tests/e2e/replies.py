"""The parts of a one-shot call's request and reply, as tests want them."""

import base64


def encoded(files):
    return {path: base64.b64encode(content).decode() for path, content in files.items()}


def artifacts(reply):
    return {each["path"]: base64.b64decode(each["data"]) for each in reply["artifacts"]}


def outcome(reply):
    return reply["exit_code"], reply["stdout"], reply["stderr"]


def out_of_time(seconds):
    return f"mayfly: out of time: the code was stopped at its timeout of {seconds} s\n"
