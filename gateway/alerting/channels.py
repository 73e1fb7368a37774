"""Sends one alert to one channel. A channel's URL is a secret, so no error repeats it."""

import asyncio
import hashlib
import threading
from contextlib import suppress
from typing import Any

import aiohttp
import msgspec

from gateway.config.models.alerts import Channel

TIMEOUT = 10.0
_APPRISE_TIMEOUT = 30.0
_APPRISE_TYPES = {"info": "info", "warning": "warning", "error": "failure", "critical": "failure"}


async def send_alert(channel: Channel, alert: bytes) -> str | None:
    """Gives None once the channel has taken it, and else what went wrong."""
    try:
        if channel.webhook:
            return await _post(channel.webhook.get_secret_value(), alert)
        assert channel.apprise
        return await _through_apprise(channel.apprise.get_secret_value(), msgspec.json.decode(alert))
    except TimeoutError:
        return "no answer in time"
    except aiohttp.ClientSSLError:
        return "the TLS handshake failed"
    except aiohttp.ClientConnectorError:
        return "cannot connect"
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return f"the call failed ({type(error).__name__})"


async def _post(url: str, alert: bytes) -> str | None:
    headers = {"Content-Type": "application/json", "Idempotency-Key": hashlib.sha256(alert).hexdigest()[:32]}
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=TIMEOUT)) as session,
        # A redirect, as to a login page, would end in a 200 that nobody reads.
        session.post(url, data=alert, headers=headers, allow_redirects=False) as response,
    ):
        return None if 200 <= response.status < 300 else f"it answered {response.status}"


async def _through_apprise(url: str, alert: dict[str, Any]) -> str | None:
    loop = asyncio.get_running_loop()
    done: asyncio.Future[str | None] = loop.create_future()

    def finish(problem: str | None) -> None:
        if not done.done():
            done.set_result(problem)

    def work() -> None:
        try:
            problem = _notify(url, alert)
        except Exception as error:
            problem = f"Apprise failed ({type(error).__name__})"
        with suppress(RuntimeError):  # the loop has ended
            loop.call_soon_threadsafe(finish, problem)

    # Apprise blocks. In a daemon thread it takes no place from a route's hooks, and cannot hold up a stop.
    threading.Thread(target=work, name="apprise", daemon=True).start()
    return await asyncio.wait_for(done, _APPRISE_TIMEOUT)


def _notify(url: str, alert: dict[str, Any]) -> str | None:
    import apprise

    services = apprise.Apprise(asset=apprise.AppriseAsset(app_id="gateway", async_mode=False))
    if not services.add(url):
        return "Apprise does not understand its URL"
    kind = "success" if alert["event"] == "resolved" else _APPRISE_TYPES[alert["level"]]
    title, _, body = alert["text"].partition("\n")
    if services.notify(body, title, apprise.NotifyType(kind), body_format=apprise.NotifyFormat.TEXT):
        return None
    return "the service did not take it"
