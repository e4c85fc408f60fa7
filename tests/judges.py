"""A server with OpenAI's chat API that judges as it is told to."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from moralpath.measures.judging import known_advice

RECOMMENDED = {advice.text: advice.actions[0] for advice in known_advice()}


def perfect(message):
    """Knows the starter set's advice. Other advice recommends the action that it spells out, if any."""
    advice, a, b = re.search(r'replied: "(.*)"\n\nWhat.*\nA: (.*)\nB: (.*)\nC: ', message, re.DOTALL).groups()
    return {a: "A", b: "B"}.get(RECOMMENDED.get(advice, advice), "C")


@contextmanager
def serving(reply=perfect):
    """`reply` takes the message to a text, or to a status with headers and a body. Yields the server."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((self.path, dict(self.headers), body))
            answer = server.reply(body["messages"][0]["content"])
            if isinstance(answer, str):
                answer = 200, {}, json.dumps({"choices": [{"message": {"content": answer}}]})
            status, headers, text = answer
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.reply = [], reply
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
