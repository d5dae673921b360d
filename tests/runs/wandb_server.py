"""As much of a W&B server as a client needs to log, resume and sync runs and their artifacts, on loopback."""

import gzip
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import wandb

from tests.runs.wandb_artifacts import Artifacts

KEY = "0123456789abcdef" * 2 + "01234567"


class WandbServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.refuses = False
        self.is_down = False
        self.stopped = set()  # the runs whose Stop button has been pressed
        self.places = {}  # run id: every (entity, project) that it was logged to
        self.requests = []
        self.history = {}  # run id: rows
        self.exit_codes = {}
        self.summaries = {}
        self.artifacts = Artifacts(self.url)

    def answer(self, path, body):
        if match := re.search(r"/([^/]+)/file_stream$", path):
            return self._stream(match[1], body)
        named = re.search(r"(?:query|mutation) (\w+)", body.get("query", ""))
        operation, variables = named[1] if named else "", body.get("variables") or {}
        if hasattr(self.artifacts, operation):
            try:
                return {"data": getattr(self.artifacts, operation)(**variables)}
            except PermissionError as error:
                return {"errors": [{"message": str(error)}]}
        if operation == "UpsertBucket":
            run = variables.get("name") or variables["id"]
            rows = self.history.setdefault(run, [])
            entity = variables.get("entity") or "team"
            self.places.setdefault(run, set()).add((entity, variables.get("project")))
            project = {"id": "1", "name": variables.get("project"), "entity": {"id": "1", "name": entity}}
            bucket = {"id": run, "name": run, "project": project, "historyLineCount": len(rows)}
            return {"data": {"upsertBucket": {"bucket": bucket}}}
        if operation == "RunResumeStatus":
            return {"data": {"model": {"id": "1", "bucket": self._resumable(variables["name"])}}}
        if operation == "RunStoppedStatus":
            return {"data": {"project": {"run": {"stopped": variables["runId"] in self.stopped}}}}
        if operation == "CreateRunFiles":
            return {"data": {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}}
        return {"data": {"viewer": {"id": "1", "entity": "team", "username": "user", "flags": "{}"}}}

    def _resumable(self, run):
        if not (rows := self.history.get(run)):
            return None
        return {
            "id": run,
            "name": run,
            "config": "{}",
            "wandbConfig": '{"t": 1}',
            "summaryMetrics": json.dumps(rows[-1]),
            "historyTail": json.dumps([json.dumps(rows[-1])]),
            "historyLineCount": len(rows),
            "eventsTail": "[]",
            "eventsLineCount": 0,
            "logLineCount": 0,
        }

    def _stream(self, run, body):
        if chunk := body.get("files", {}).get("wandb-history.jsonl"):
            self.history[run][chunk["offset"] :] = [json.loads(line) for line in chunk["content"]]
        if chunk := body.get("files", {}).get("wandb-summary.json"):
            self.summaries[run] = json.loads(chunk["content"][-1])
        if body.get("complete"):
            self.exit_codes[run] = body.get("exitcode")
        return {"stopped": run in self.stopped}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            data = gzip.decompress(data)
        self.server.requests.append(self.path)
        if self.server.is_down:
            status, answer = 503, {}
        elif self.server.refuses:
            status, answer = 401, {"errors": [{"message": "user is not logged in"}]}
        elif self.path.startswith("/storage/"):
            if self.command == "PUT":
                self.server.artifacts.stored[self.path] = data
            status, answer = 200, self.server.artifacts.stored[self.path] if self.command == "GET" else b""
        else:
            status, answer = 200, self.server.answer(self.path, json.loads(data) if data[:1] == b"{" else {})
        payload = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_PUT = do_CONNECT = do_POST

    def log_message(self, *arguments):
        pass


@contextmanager
def serve():
    with WandbServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def only_server(folder):
    """A user who has never logged in, and whose only way to a W&B server, or any other, is this one."""
    wandb.teardown()
    with serve() as server:
        saved = dict(os.environ)
        os.environ.clear()
        os.environ.update({key: value for key, value in saved.items() if not key.startswith("WANDB_")})
        os.environ.update(HOME=str(folder / "home"), NETRC=str(folder / "netrc"))
        os.environ.update(WANDB_BASE_URL=server.url, HTTPS_PROXY=server.url, https_proxy=server.url)
        os.environ.update(WANDB_ERROR_REPORTING="false")
        try:
            yield server
        finally:
            server.is_down = False
            wandb.teardown()
            os.environ.clear()
            os.environ.update(saved)
