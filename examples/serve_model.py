"""Serve a SavedModel over HTTP on loopback.

    MODEL=path/to/model gunicorn --preload --workers 2 --threads 4 --bind 127.0.0.1:8000 \\
        --chdir examples 'serve_model:create_app()'
    curl --data '{"x": [[1, 2, 3]]}' http://127.0.0.1:8000/

POST a JSON object of inputs to `/`, or to `/KEY` for another signature, and get one of outputs.
Run as a script, this exports a small model, serves it, and sends it one request.
"""

import json
import os
import tempfile
import threading
import urllib.request
from collections.abc import Callable
from typing import Any
from wsgiref.simple_server import make_server

import numpy as np

import tfcffi as tfc

MOST_REQUEST_BYTES = 16 * 2**20


def to_json(value: Any) -> Any:
    """What `json` cannot write by itself."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value.tolist()


def answer(model: tfc.SavedModel, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The status and the body of the response to a WSGI request."""
    key, length = request["PATH_INFO"].strip("/"), request.get("CONTENT_LENGTH", "")
    if request["REQUEST_METHOD"] != "POST":
        return "405 Method Not Allowed", {"error": "POST a JSON object of inputs"}
    if not length.isdecimal():
        return "411 Length Required", {"error": "Send a Content-Length"}
    if int(length) > MOST_REQUEST_BYTES:
        return "413 Content Too Large", {"error": f"The limit is {MOST_REQUEST_BYTES} bytes"}
    body = request["wsgi.input"].read(int(length))
    if key and key not in model.signatures:
        return "404 Not Found", {"error": f"The signatures are {list(model.signatures)}"}
    try:
        return "200 OK", (model.signatures[key] if key else model)(json.loads(body))
    except (ValueError, RecursionError) as error:  # Bad JSON, or a wrong key, dtype or shape.
        return "400 Bad Request", {"error": str(error)}
    except TimeoutError:
        return "504 Gateway Timeout", {"error": "The model took too long"}


def create_app(path: str | None = None) -> Callable[..., list[bytes]]:
    """A WSGI application. The model is lazy, so that each forked worker starts its own runtime."""
    model = tfc.SavedModel(path or os.environ["MODEL"], lazy=True, optimize=True, timeout=30)

    def app(request: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
        status, body = answer(model, request)
        start_response(status, [("Content-Type", "application/json")])
        return [json.dumps(body, default=to_json).encode()]

    return app


def main() -> None:
    weights = tfc.Variable(np.arange(6, dtype=np.float32).reshape(3, 2))
    predict = tfc.function(lambda x: {"y": x @ weights}, signature=[tfc.Spec((None, 3))])
    with tempfile.TemporaryDirectory() as folder:
        app = create_app(tfc.SavedModel.export(folder, predict))
        with make_server("127.0.0.1", 0, app) as server:
            threading.Thread(target=server.handle_request, daemon=True).start()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            url = f"http://127.0.0.1:{server.server_port}/"
            with direct.open(url, b'{"x": [[1, 2, 3]]}') as response:
                print(response.read().decode())


if __name__ == "__main__":
    main()
