"""Acknowledging in batches: one cumulative ack where it can, and single ones beyond a gap."""

import asyncio
from typing import TYPE_CHECKING

import aiormq
from pamqp.commands import Basic
from pamqp.frame import marshal

from gateway.amqp.channel import Channel

if TYPE_CHECKING:
    from gateway.amqp.consuming import Delivery

_ACK_EVERY = 0.005
# A gap is usually a retry or a parking that is about to be confirmed. Single acks cost the broker
# far more than a cumulative one, so a message this young waits for the gap to close.
_YOUNG = 0.04


class Acking(Channel):
    """A subclass notes each delivery in `_last_tag` and `_unsettled`."""

    def __init__(self, channel: aiormq.abc.AbstractChannel) -> None:
        super().__init__(channel)
        self.prefetch = 0  # 0 while there is no consumer
        self.prompt = False  # nothing is fetched ahead, so a late ack leaves a slot empty
        self._at_once = False
        self._last_tag = 0
        self._unsettled: dict[int, None] = {}  # in order of arrival
        self._settled: list[int] = []  # but not yet acknowledged
        self._holding = False  # while set, no ack is sent
        self._ack_timer: asyncio.Handle | None = None
        self._ack_soon = False
        self._young_above = 0
        self._next_young = (0.0, 0)  # from when, and above which tag

    @property
    def full(self) -> bool:
        """Whether the broker waits for our acks, as far as a quick look can tell."""
        return len(self._unsettled) + len(self._settled) >= self.prefetch

    def ack(self, delivery: "Delivery") -> None:
        del self._unsettled[delivery.tag]
        self._settled.append(delivery.tag)
        if self._ack_soon:
            return
        if self._at_once or not self._unsettled or len(self._settled) * 2 >= self.prefetch:
            self._ack_soon = True
            self.loop.call_soon(self._send_acks)
        elif self._ack_timer is None:
            self._ack_timer = self.loop.call_later(_ACK_EVERY, self._send_acks)

    def _send_acks(self, *, patient: bool = True) -> None:
        if self._ack_timer is not None:
            self._ack_timer.cancel()
        self._ack_timer, self._ack_soon = None, False
        if self._holding or not self._settled or not self.open:
            return
        settled, self._settled = self._settled, []
        # Where many end together, half a prefetch is soon reached, and its successors then share a commit.
        self._at_once = self.prompt and len(settled) * 4 < self.prefetch
        gap = next(iter(self._unsettled), self._last_tag + 1)
        # One ack covers all below the first unsettled tag. Beyond it each needs its own, or one
        # slow call would stall the prefetch.
        if prefix := max((tag for tag in settled if tag < gap), default=0):
            self.write(marshal(Basic.Ack(prefix, multiple=True), self.methods.number))
        if (now := self.loop.time()) >= self._next_young[0]:
            self._young_above, self._next_young = self._next_young[1], (now + _YOUNG, self._last_tag)
        beyond = [tag for tag in settled if tag > gap]
        if patient and not self.prompt and len(beyond) * 2 < self.prefetch:
            self._settled = [tag for tag in beyond if tag > self._young_above]
            beyond = [tag for tag in beyond if tag <= self._young_above]
        for tag in beyond:
            self.write(marshal(Basic.Ack(tag), self.methods.number))
        if self._settled:
            self._ack_timer = self.loop.call_later(_ACK_EVERY, self._send_acks)
        self.flush()

    async def close(self) -> None:
        """What is not acknowledged goes back to the queue."""
        self._holding = False
        self._send_acks(patient=False)
        await super().close()
