"""`fusewright serve` in a process of its own, on the loopback address."""

import http.client
import json
import os
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

KEY = "a key"
HEADERS = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
WITHOUT_FRAMEWORKS = (
    "import sys; sys.modules.update(dict.fromkeys(['torch', 'transformers']))\n"
    "from fusewright._command import main; sys.exit(main())"
)


class Server:
    def __init__(self, process, url):
        self.process, self.url = process, url

    def client(self):
        import openai

        direct = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=KEY, max_retries=0, http_client=direct
        )

    def connect(self):
        return http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=120)

    def send(self, path, body, headers=HEADERS, connection=None):
        """Returns the connection, whose answer has not been read."""
        connection = connection or self.connect()
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    def ask(self, path, body=None, headers=HEADERS):
        """The status, and the answer: as JSON if it is that."""
        with closing(self.send(path, body, headers)) as connection:
            return answer_of(connection)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.ask("/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return sum(
            x.value for x in samples if x.name == name and labels.items() <= x.labels.items()
        )

    def wait_for(self, name, value):
        for _ in range(6000):
            if self.metric(name) == value:
                return
            time.sleep(0.01)
        raise AssertionError(f"{name} stays at {self.metric(name)}, and not {value}")


def answer_of(connection):
    response = connection.getresponse()
    text = response.read().decode()
    is_json = response.getheader("content-type") == "application/json"
    return response.status, json.loads(text) if is_json else text


@contextmanager
def serving(*arguments):
    """The server must log nothing, whatever it is sent."""
    words = "serve", *arguments, "--port", 0, "--threads", 1
    command = [sys.executable, "-c", WITHOUT_FRAMEWORKS, *map(str, words)]
    environment = os.environ | {"FUSEWRIGHT_API_KEY": KEY}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            greeting = process.stderr.readline()
            assert " at http://127.0.0.1:" in greeting
            yield Server(process, greeting.split()[-1])
        finally:
            process.terminate()
        assert not (log := process.stderr.read()), log
        assert process.wait() == 0
