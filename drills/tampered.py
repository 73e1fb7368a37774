"""`gateway`, changed from outside for a drill: `python tampered.py CHANGE ARGUMENTS...`."""

import os
import runpy
import sys
import time


def ack_early() -> None:
    """The fault that the ledger must catch: a message is acknowledged as it arrives."""
    from gateway.amqp import ConsumerChannel
    from gateway.queues.rabbitmq import Lanes

    ack, receive = ConsumerChannel.ack, Lanes.from_source
    acked = set()

    def ack_and_receive(lanes, intake, delivery):
        ack(delivery.channel, delivery)
        acked.add(delivery)
        receive(lanes, intake, delivery)

    Lanes.from_source = ack_and_receive
    ConsumerChannel.ack = lambda channel, delivery: (
        acked.remove(delivery) if delivery in acked else ack(channel, delivery)
    )


def note_connects() -> None:
    """A target that refuses connections cannot count them, so the interpreter's audit hook does."""

    def note(event, arguments):
        if event == "socket.connect":
            os.write(2, f"connect {arguments[1][1]} {time.time()}\n".encode())

    sys.addaudithook(note)


if __name__ == "__main__":
    {"ack-early": ack_early, "note-connects": note_connects}[sys.argv.pop(1)]()
    runpy.run_module("gateway", run_name="__main__")
