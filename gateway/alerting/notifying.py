"""Carries stored alerts to their channels. Each channel has its own task, so a slow one delays no other."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import structlog

from gateway.alerting.channels import send_alert
from gateway.config.models.alerts import Channel
from gateway.store import Database, notifications
from gateway.util.errors import StoreUnreachable
from gateway.util.tasks import spawn

log = structlog.get_logger()

_LONGEST_WAIT = 60.0
_LAST_SEND = 1.5


def wait_after(attempts: int) -> float:
    return min(2.0 ** min(attempts - 1, 10), _LONGEST_WAIT)


class Senders:
    def __init__(self, database: Database, channels: Iterable[Channel]) -> None:
        self._database = database
        self._channels = {channel.name: channel for channel in channels}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def wake(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._channels and (name not in self._tasks or self._tasks[name].done()):
                self._tasks[name] = spawn(self._send_all(self._channels[name]))

    async def finish(self) -> None:
        """What is not sent in a moment stays in the store for the next worker."""
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=_LAST_SEND)
        for task in self._tasks.values():
            task.cancel()

    async def _send_all(self, channel: Channel) -> None:
        with suppress(StoreUnreachable):
            while notification := await notifications.take(self._database, channel.name):
                about = {
                    "channel": channel.name,
                    "incident": notification.incident,
                    "alert": notification.event,
                }
                if problem := await send_alert(channel, notification.alert):
                    log.warning("alert not sent", error=problem, attempt=notification.attempts, **about)
                    await notifications.failed(
                        self._database, notification, problem, wait_after(notification.attempts)
                    )
                    return
                await notifications.sent(self._database, notification)
                log.info("alert sent", **about)
