"""Signing in to the console without a browser."""

import http.client
import re
from urllib.parse import urlencode


def sign_in(gateway, token, then="/", headers=None):
    """The answer's headers, without following it."""
    connection = http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=30)
    connection.request("GET", f"/login?{urlencode({'token': token, 'then': then})}", headers=headers or {})
    headers = connection.getresponse().headers
    connection.close()
    return headers


def session(gateway, token):
    return {"Cookie": sign_in(gateway, token)["Set-Cookie"].partition(";")[0]}


def csrf(gateway, cookie):
    return re.search(r'name="csrf" value="(\w+)"', gateway.get("/", cookie).text)[1]
