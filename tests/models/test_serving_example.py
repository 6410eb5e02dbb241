import http.client
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT


@pytest.fixture(scope="module")
def post(exported):
    """Posts to the example, which runs under gunicorn with forked workers and threads."""
    pytest.importorskip("gunicorn")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"--preload --workers 2 --threads 4 --bind fd://{listener.fileno()}".split()
        command = [sys.executable, "-m", "gunicorn", *options, "--chdir", ROOT / "examples"]
        # Newer releases of gunicorn keep a control socket under one of these folders.
        scratch = dict.fromkeys(["HOME", "XDG_RUNTIME_DIR"], str(exported.parent))
        server = subprocess.Popen(
            [*command, "serve_model:create_app()"],
            env=os.environ | scratch | {"MODEL": str(exported / "affine")},
            pass_fds=[listener.fileno()],
        )
        address = listener.getsockname()

    def send(body, path="/", method="POST", headers=()):
        connection = http.client.HTTPConnection(*address, timeout=120)
        try:
            connection.request(method, path, body, dict(headers))
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()

    yield send
    server.terminate()
    assert server.wait(60) == 0


def test_concurrent_requests_each_get_their_own_answer(post):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: post(json.dumps({"x": [[n, 0, 0]]})), range(200)))
    assert answers == [(200, {"y": [[n + 0.5, 2 * n + 1]]}) for n in range(200)]


def test_bad_requests_are_explained_and_the_server_goes_on(post):
    for arguments, status, message in [
        (['{"x": [1]}'], 400, "shape (None, 3)"),
        (['{"z": 1}'], 400, "no input 'z'"),
        (["{"], 400, "Expecting"),
        (["[" * 100_000], 400, "recursion"),
        (["{}", "/other"], 404, "serving_default"),
        ([None, "/", "GET"], 405, "POST"),
        (["", "/", "POST", {"Content-Length": str(2**30)}], 413, "limit"),
    ]:
        got, body = post(*arguments)
        assert got == status and message in body["error"]
    assert post('{"x": [[0, 0, 0]]}', "/serving_default") == (200, {"y": [[0.5, 1]]})


def test_run_alone_it_answers_its_own_request():
    command = [sys.executable, ROOT / "examples" / "serve_model.py"]
    result = subprocess.run(command, capture_output=True, check=True, timeout=120)
    assert json.loads(result.stdout) == {"y": [[16, 22]]}
