"""A W&B server on the loopback interface, with as much of the protocol as the real client needs."""

import gzip
import json
import os
import re
import tempfile
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import yaml

ENTITY = "tester"
_DATE = "2025-01-01T00:00:00Z"
_LAST_PAGE = {"__typename": "PageInfo", "endCursor": None, "hasNextPage": False}


@dataclass
class Run:
    fields: dict = field(default_factory=dict)
    """As the client sent them: displayName, tags, sweep, groupName, jobType, ..."""
    history: list = field(default_factory=list)
    """Every row received, repeats included."""
    summary: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    state: str = "running"

    @property
    def config(self):
        sent = json.loads(self.fields.get("config", "{}"))
        return {key: item["value"] for key, item in sent.items() if key != "_wandb"}


@dataclass
class Project:
    sweeps: dict = field(default_factory=dict)
    """Configurations by id."""
    runs: dict = field(default_factory=dict)
    artifacts: list = field(default_factory=list)
    """One dict for each version, with name, type, digest, metadata, files and state."""
    views: list = field(default_factory=list)

    def named(self, name):
        (run,) = [run for run in self.runs.values() if run.fields["displayName"] == name]
        return run


class Server:
    """What the server has received. Each GraphQL operation is the method of the same name."""

    def __init__(self):
        self.url = ""
        self.projects = {}
        self.requests = []
        """(operation or path, body)"""
        self.unexpected = []
        """Unknown operations, and every request meant for another host."""
        self.trouble = lambda operation, body: None
        """Replace it to answer some requests with an HTTP status, or with "hang"."""
        self.assignments = []
        """The parameters of each run that an agent is to start."""
        self.changed = threading.Condition()
        self.closed = threading.Event()
        self._artifacts = []

    def wait_until(self, condition, timeout=60):
        with self.changed:
            assert self.changed.wait_for(condition, timeout)

    def project(self, name):
        return self.projects.setdefault(name, Project())

    def Viewer(self, _):
        user = {"id": "user", "entity": ENTITY, "username": ENTITY, "flags": "{}"}
        return {"viewer": user | {"teams": {"edges": []}}}

    GetDefaultEntity = Viewer

    def ServerFeaturesQuery(self, _):
        return {"serverInfo": {"features": []}}

    ServerFeatures = ServerFeaturesQuery

    def UpsertSweep(self, v):
        project = self.project(v["projectName"])
        name = f"sweep{len(project.sweeps)}"
        project.sweeps[name] = yaml.safe_load(v["config"])
        for prior in json.loads(v["priorRunsFilters"] or '{"$or": []}')["$or"]:
            project.runs[prior["name"]].fields["sweep"] = name
        sweep = {"name": name, "project": _owner(v["projectName"])}
        return {"upsertSweep": {"sweep": sweep, "configValidationWarnings": []}}

    def _sweep(self, project, name):
        return {
            "__typename": "Sweep",
            **dict.fromkeys(["displayName", "description", "bestLoss", "runCountExpected"]),
            **{"id": name, "name": name, "method": "random", "state": "RUNNING", "runCount": 0},
            **{"createdAt": _DATE, "updatedAt": _DATE, "runs": {"edges": []}},
            "config": yaml.dump(self.projects[project].sweeps[name]),
        }

    def GetSweep(self, v):
        return {"project": {"sweep": self._sweep(v["project"], v.get("name") or v["sweep"])}}

    SweepWithRuns = GetSweep

    def GetSweeps(self, v):
        if v["project"] not in self.projects:
            return {"project": None}
        edges = [{"node": self._sweep(v["project"], s)} for s in self.project(v["project"]).sweeps]
        sweeps = {"pageInfo": _LAST_PAGE, "edges": edges}
        return {"project": {"totalSweeps": len(edges), "sweeps": sweeps}}

    def _run(self, name, run):
        tail = [json.dumps(row) for row in run.history[-1:]]
        return {
            **{"id": name, "name": name, "projectId": "1", "state": run.state},
            **{key: run.fields.get(key) for key in ("displayName", "jobType", "tags")},
            "sweepName": run.fields.get("sweep"),
            "config": run.fields.get("config", "{}"),
            "summaryMetrics": json.dumps(run.summary),
            **{"historyLineCount": len(run.history), "historyTail": json.dumps(tail)},
            **{"logLineCount": 0, "eventsLineCount": 0, "eventsTail": "[]"},
            "wandbConfig": '{"t": 1}',
        }

    def Runs(self, v):
        if v["project"] not in self.projects:
            return {"project": None}
        edges = [
            {"node": self._run(name, run), "cursor": name}
            for name, run in self.project(v["project"]).runs.items()
            if run.fields.get("groupName") == json.loads(v["filters"])["group"]
        ]
        runs = {"edges": edges, "pageInfo": _LAST_PAGE}
        return {"project": {"runCount": len(edges), "runs": runs}}

    def RunResumeStatus(self, v):
        run = self.projects.get(v["project"], Project()).runs.get(v["name"])
        return {"model": _owner(v["project"]) | {"bucket": run and self._run(v["name"], run)}}

    def UpsertBucket(self, v):
        run = self.project(v["project"]).runs.setdefault(v["name"], Run())
        run.fields |= {key: value for key, value in v.items() if value is not None}
        bucket = self._run(v["name"], run) | {"project": _owner(v["project"])}
        return {"upsertBucket": {"bucket": bucket, "inserted": True}}

    def RunStoppedStatus(self, _):
        return {"project": {"run": {"stopped": False}}}

    def CreateRunFiles(self, v):
        folder = f"{self.url}/run/{quote(v['project'])}/{v['run']}"
        files = [{"name": name, "uploadUrl": f"{folder}/{quote(name)}"} for name in v["files"]]
        return {"createRunFiles": {"runID": v["run"], "uploadHeaders": [], "files": files}}

    def ArtifactType(self, _):
        return {"project": {"artifact": None}}

    def CreateArtifact(self, v):
        v = v["input"]
        versions, name = self.project(v["projectName"]).artifacts, v["artifactCollectionName"]
        earlier = [a for a in versions if a["name"] == name]
        # Like W&B, which makes no new version of unchanged contents.
        if not earlier or earlier[-1]["digest"] != v["digest"]:
            earlier.append(
                {"id": str(len(self._artifacts)), "name": name, "type": v["artifactTypeName"]}
                | {"digest": v["digest"], "metadata": json.loads(v.get("metadata") or "{}")}
                | {"files": {}, "state": "PENDING", "project": v["projectName"]}
            )
            versions.append(earlier[-1])
            self._artifacts.append(earlier[-1])
        artifact = {key: earlier[-1][key] for key in ("id", "state")}
        sequence = {"artifactSequence": {"latestArtifact": None}}
        return {"createArtifact": {"artifact": artifact | sequence}}

    def CreateArtifactManifest(self, v):
        file = {"id": "file", "uploadUrl": f"{self.url}/manifest", "uploadHeaders": []}
        return {"createArtifactManifest": {"artifactManifest": {"id": "manifest", "file": file}}}

    def CreateArtifactFiles(self, v):
        nodes = [
            {
                "uploadUrl": f"{self.url}/artifact/{file['artifactID']}/{quote(file['name'])}",
                "uploadHeaders": [],
                "artifact": {"id": file["artifactID"]},
            }
            for file in v["input"]["artifactFiles"]
        ]
        return {"createArtifactFiles": {"files": {"edges": [{"node": node} for node in nodes]}}}

    def CommitArtifact(self, v):
        artifact = self._artifacts[int(v["artifactID"])]
        artifact["state"] = "COMMITTED"
        return {"commitArtifact": {"artifact": {key: artifact[key] for key in ("id", "digest")}}}

    def ArtifactByID(self, v):
        stored = self._artifacts[int(v["id"])]
        project = _owner(stored["project"]) | {"internalId": "1"}
        sequence = {"__typename": "ArtifactSequence", "name": stored["name"], "project": project}
        return {
            "artifact": {
                "__typename": "Artifact",
                **{key: stored[key] for key in ("id", "state", "digest")},
                **dict.fromkeys(["description", "metadata", "historyStep", "commitHash"]),
                **{"artifactSequence": sequence, "artifactType": {"name": stored["type"]}},
                **{"versionIndex": 0, "ttlDurationSeconds": -2, "ttlIsInherited": False},
                **{"tags": [], "aliases": [], "size": 0, "fileCount": len(stored["files"])},
                **{"createdAt": _DATE, "updatedAt": _DATE},
            }
        }

    def View(self, v):
        views = [x for x in self.project(v["name"]).views if x["name"] == v["viewName"]]
        return {"project": {"allViews": {"edges": [{"node": x | {"id": "view"}} for x in views]}}}

    def UpsertView2(self, v):
        self.project(v["projectName"]).views.append(v)
        return {"upsertView": {"view": {"id": "view", "name": v["name"]}, "inserted": True}}

    def CreateAgent(self, _):
        return {"createAgent": {"agent": {"id": "agent"}}}

    def Heartbeat(self, v):
        commands = []
        if self.assignments:
            arguments = {key: {"value": value} for key, value in self.assignments.pop().items()}
            run = {"type": "run", "run_id": f"agent{len(self.assignments)}", "args": arguments}
            (project,) = self.projects.values()
            commands = [run | {"program": [*project.sweeps.values()][-1]["program"]}]
        return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}

    def answer(self, operation, body):
        if hasattr(self, operation):
            return {"data": getattr(self, operation)(json.loads(body).get("variables"))}
        match unquote(operation).split("/")[1:]:
            case ["files", _, project, name, "file_stream"]:
                self._stream(self.projects[project].runs[name], json.loads(body))
            case ["run", project, name, *path]:
                self.projects[project].runs[name].files["/".join(path)] = body
            case ["artifact", number, *path]:
                self._artifacts[int(number)]["files"]["/".join(path)] = body
            case ["manifest"]:
                pass
            case _:
                self.unexpected.append(operation)
                return {"errors": [{"message": f"the mock does not know {operation}"}]}
        return {}

    def _stream(self, run, message):
        for name, chunk in message.get("files", {}).items():
            if name == "wandb-history.jsonl":
                run.history += map(json.loads, chunk["content"])
            elif name == "wandb-summary.json":
                run.summary = json.loads(chunk["content"][-1])
            else:
                run.files[name] = chunk["content"]
        if message.get("complete"):
            run.state = "failed" if message.get("exitcode") else "finished"


def _owner(project):
    return {"id": "1", "name": project, "entity": {"id": "1", "name": ENTITY}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # clients get killed
            super().handle()

    def do_POST(self):
        state = self.server.state
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        operation = self.path
        if operation == "/graphql":
            operation = re.search(r"(?:query|mutation)\s+(\w+)", json.loads(body)["query"])[1]
        with state.changed:
            state.requests.append((operation, body))
            status = state.trouble(operation, body)
            if not self.path.startswith("/"):
                state.unexpected.append(self.path)
                status = 403
            reply = json.dumps({} if status else state.answer(operation, body)).encode()
            state.changed.notify_all()
        if status == "hang":
            state.closed.wait()
            self.close_connection = True
            return
        self.send_response(status or 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_PUT = do_CONNECT = do_POST

    def log_message(self, *arguments):
        pass


@contextmanager
def mock_wandb():
    """Yields the `Server`, and the variables to add to the environment of a client.

    The mock is also the client's proxy, so a request for any other host is refused and recorded.
    """
    state = Server()
    with (
        tempfile.TemporaryDirectory() as home,
        ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as http,
    ):
        http.state, state.url = state, f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=[0.02], daemon=True).start()
        proxies = {"http_proxy": state.url, "https_proxy": state.url, "no_proxy": "127.0.0.1"}
        environment = {
            "WANDB_BASE_URL": state.url,
            "WANDB_API_KEY": "0" * 40,
            "WANDB_MODE": "online",
            "WANDB_ERROR_REPORTING": "false",
            "NETRC": f"{home}{os.sep}netrc",
            **{f"WANDB_{kind}DIR": home for kind in ("", "CONFIG_", "CACHE_", "DATA_")},
            **proxies,
            **{name.upper(): value for name, value in proxies.items()},
        }
        try:
            yield state, environment
        finally:
            state.closed.set()
            http.shutdown()
