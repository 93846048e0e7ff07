"""Set a sandbox up once, and give every call a clean copy of it."""

from mayfly import Sandbox

with Sandbox.create(template="base") as sandbox:
    sandbox.filesystem.write("stock.txt", "apples\npears\n")
    snapshot = sandbox.snapshot()

for fruit in ("plums", "figs"):
    with snapshot.fork() as copy:
        print(copy.exec(f"echo {fruit} >> stock.txt; cat stock.txt").stdout.split())
snapshot.delete()
