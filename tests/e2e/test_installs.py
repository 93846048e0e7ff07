"""pip and npm, against an index of tiny packages on loopback."""

import pytest

from tests.e2e.indexes import node_index, python_index
from tests.e2e.outside import INDEX


@pytest.mark.parametrize(
    ("install", "use"),
    [
        (
            "pip install --index-url $URL/simple --cert ca.pem tiny",
            "python3 -c 'import tiny; print(tiny.answer)'",
        ),
        (
            "npm install --registry $URL --cafile ca.pem --no-audit tiny",
            "node -p 'require(\"tiny\").answer'",
        ),
    ],
    ids=["pip", "npm"],
)
def test_an_install_says_what_it_lacks_and_works_once_that_is_allowed(
    box, outside, tls_site, install, use
):
    env = {"URL": f"https://{INDEX}:{tls_site.port}"}
    tls_site.pages = python_index() | node_index(env["URL"])
    outside.introduce_to(box)

    box.call("PUT", "/egress", json={})
    refused = box.exec(install, env=env)
    assert (refused["exit_code"], refused["egress_denied"]) == (1, [INDEX]), refused
    assert INDEX in refused["egress_reasons"][INDEX]
    assert tls_site.connections == 0

    box.call("PUT", "/egress", json={"allow": [f"{INDEX}:{tls_site.port}"]})
    installed = box.exec(install, env=env)
    assert (installed["exit_code"], installed["egress_denied"]) == (0, []), installed
    assert box.out(use) == "42\n"
