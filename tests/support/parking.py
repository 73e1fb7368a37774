"""Parked messages for tests, made without a broker."""

import time

from gateway.config.models.route import Route
from gateway.model import jsontext
from gateway.model.envelope import Envelope
from gateway.model.failures import Category, Failure, Stage
from gateway.model.properties import write_properties


def route(name="orders", **keys):
    to = {"http": {"url": "http://127.0.0.1:1/", "idempotent": True}}
    return Route.model_validate({"name": name, "from": {"queue": name}, "to": to, **keys})


def failure(category="rejected", code="422", error="the target answered 422", **more):
    return Failure(Category(category), Stage.DELIVER, code, error, **more)


def failed(body, why=None, *, route="orders", headers=None, properties=None, **fields):
    """An envelope that is ready to be parked. A body that is not bytes becomes JSON."""
    data = body if isinstance(body, bytes) else jsontext.dumps(body)
    properties = {"message_id": fields.get("message_id"), **(properties or {})}
    envelope = Envelope(route, time.time(), data, write_properties(properties, headers or {}), **fields)
    envelope.condemn(why or failure(), time.time())
    return envelope
