"""`gateway`, changed from outside for a drill: `python tampered.py CHANGE ARGUMENTS...`."""

import os
import runpy
import sys
import time


def ack_early() -> None:
    """The fault that the ledger must catch: a message is acknowledged as it arrives."""
    from gateway.amqp import ConsumerChannel

    ack, set_up = ConsumerChannel.ack, ConsumerChannel.__init__
    acked = set()

    def set_up_to_ack(self, channel, queue, receive, *more):
        def ack_and_receive(delivery):
            ack(self, delivery)
            acked.add(delivery)
            receive(delivery)

        set_up(self, channel, queue, ack_and_receive, *more)

    ConsumerChannel.__init__ = set_up_to_ack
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
