"""Files that the code leaves in /workspace come back with its result."""

import mayfly

CODE = """
import csv
with open("squares.csv", "w") as table:
    csv.writer(table).writerows((n, n * n) for n in range(1, 4))
"""

for artifact in mayfly.run(CODE, template="base").artifacts:
    print(artifact.path, artifact.mime_type, (artifact.data or b"").decode().split())
