"""The message that kills its worker is parked, and no other is blamed."""

import pytest

from tests.support import wait_until

HOOK = """
import os, signal

def risky(message):
    if message.body["n"] == 5:
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def deploy(project, to_target):
    def deploy(name, **more):
        project.write("hooks.py", HOOK)
        project.route(name, {"steps": [{"python": "hooks:risky"}], "to": to_target(), **more})

    return deploy


# A message that was shovelled out of a quorum queue brings a count along, which a classic queue never raises.
@pytest.mark.parametrize(("kind", "headers"), [("quorum", {}), ("classic", {"x-delivery-count": 1})])
def test_it_is_parked_and_its_neighbours_are_delivered(
    project, rabbit, target, deploy, parked, kind, headers
):
    rabbit.declare("orders", type=kind)
    deploy("orders")
    gateway = project.run("--workers", 1)
    rabbit.publish_many("orders", [{"n": n} for n in range(12)], message_id="m{}".format, headers=headers)
    wait_until(parked, timeout=120)
    wait_until(lambda: {call.json["n"] for call in target.calls} == set(range(12)) - {5})
    [row] = project.json("parked", "list")
    assert (row["message_id"], row["category"]) == ("m5", "crash_loop")
    gateway.wait_ready()


def test_on_ordered_routes_a_suspect_is_not_blamed_for_the_crash_of_another(
    project, sql, target, deploy, numbered, parked
):
    routes = {"orders": 5, "invoices": 6}
    for name in routes:
        deploy(name, ordering={"key": "body.n"}, retry={"initial_delay": "1h"})
    project.write("hooks.py", "import gateway\n\ndef risky(message):\n    raise gateway.TransientError\n")
    gateway = project.run()
    for name, number in routes.items():
        numbered(name, [number])
    wait_until(
        lambda: sql.value("SELECT count(*) FROM gateway.ordered_keys WHERE due_at > now() + '9 min'") == 2
    )
    gateway.stop()

    project.write("hooks.py", HOOK)
    # Both were in flight at four crashes, so one more would condemn either.
    sql("UPDATE gateway.ordered_keys SET lapses = 4")
    while not (parked() and target.calls):
        sql("UPDATE gateway.ordered_keys SET due_at = now() WHERE parked_id IS NULL")
        gateway = project.run(ready=False)
        wait_until(lambda: gateway.exit_code is not None or (parked() and target.calls))  # noqa: B023
    assert parked() == ["m5"]
    assert {call.json["n"] for call in target.calls} == {6}
