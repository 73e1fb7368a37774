"""This tree beside a git revision: the same jobs, with the two taking turns."""

from benchmarks.jobs import TO_QUEUE, gateway, queue_to_http, queue_to_queue, to_http
from benchmarks.throughput import Entry
from tests.support.revision import environment_of


def _at(revision, contender):
    def start(run):
        run.project.env |= environment_of(revision)
        return contender(run)

    return start


def entries(revision):
    environment_of(revision)  # fails before anything is timed, if there is no such revision
    once = {"http": {**to_http()["http"], "idempotent": False}}
    jobs = {
        "to RabbitMQ": (queue_to_queue, gateway(TO_QUEUE), 80_000),
        "to HTTP": (queue_to_http, gateway(to_http()), 80_000),
        "`idempotent: false` to HTTP": (queue_to_http, gateway(once), 40_000),
        "`dedupe` to HTTP": (queue_to_http, gateway(to_http(), dedupe={"key": "body.order_id"}), 40_000),
    }
    found = []
    for name, (job, contender, count) in jobs.items():
        theirs = f"{name} at {revision}"
        against = {theirs: 0.95}
        if "idempotent" in name:
            # Each such call is recorded, as a `dedupe` key is, so that is the speed to reach.
            against = {theirs: None, f"`dedupe` to HTTP at {revision}": 1}
        found += [
            Entry(name, job(contender), count, against),
            Entry(theirs, job(_at(revision, contender)), count),
        ]
    return found
