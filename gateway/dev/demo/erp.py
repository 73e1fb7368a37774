"""The demo's target: a real HTTP server that takes orders, and has the faults of a real one."""

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from gateway.dev.process import HOST

NEW_PRODUCT = "LAMP-2"


class Erp(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__((HOST, 0), _Handler)
        self.url = f"http://{HOST}:{self.server_port}"
        self.down = False
        self.knows_new_product = False
        self.hiccups: dict[str, list[int]] = {}  # by order: the statuses that its next calls get
        self.answers: Counter[int] = Counter()
        self.booked: Counter[str] = Counter()
        self._lock = threading.Lock()

    def __enter__(self) -> "Erp":
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()

    def take(self, order: dict[str, Any]) -> tuple[int, str]:
        with self._lock:
            status, code = self._decide(order)
            self.answers[status] += 1
            return status, code

    def _decide(self, order: dict[str, Any]) -> tuple[int, str]:
        if self.down:
            return 503, "DOWN"
        if hiccups := self.hiccups.get(order["order_id"]):
            return hiccups.pop(0), "TRY_AGAIN"
        if not self.knows_new_product and any(item["sku"] == NEW_PRODUCT for item in order["items"]):
            return 422, "UNKNOWN_PRODUCT"
        self.booked[order["order_id"]] += 1
        return 201, "BOOKED"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # one packet an answer
    server: Erp

    def do_POST(self) -> None:
        try:
            order = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            status, code = self.server.take(order)
        except (ValueError, LookupError, TypeError):  # under --keep, the route is the user's to change
            status, code = 400, "NOT_AN_ORDER"
        body = json.dumps({"code": code}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_POST

    def log_message(self, format: str, *args: Any) -> None:
        pass
