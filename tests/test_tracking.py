"""The real W&B client against the loopback mock."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml
from helpers import ENVIRONMENT, results_of
from wandb_mock import ENTITY, mock_wandb

from nas.config.wandb import WandbSettings
from nas.errors import UserError
from nas.files import write_json, write_whole
from nas.run.records import DataRecord, Export, Length, TrainResults
from nas.tracking import process, publish
from nas.tracking.publish import check, following, log_training, upload

ROOT = Path(__file__).parent.parent
ONLINE = WandbSettings("nas")
OFFLINE = WandbSettings("nas", mode="offline")
CURVE = [2.0, 1.5, 1.25, 1.0]
SPACE = {
    "family": "inception_v3",
    "stem": {"stride": [2, 4], "width": 1},
    "stage_a": {"depth": {"low": 1, "high": 4}, "width": {"low": 0.5, "high": 2, "log": True}},
}
DATA = {
    **{"classes": ["a"], "train": 1, "val": 1, "test": 1, "class_counts": {}, "notes": []},
    **{"fingerprint": "data", "preprocessing": {"size": 32}},
}
EXPORT = {
    **{"fingerprint": "net", "flops": 900, "params": 50, "latency_ms": None, "images": 400},
    **{"seed": 1, "metric": "accuracy", "val_accuracy": 0.5, "test_accuracy": 0.25},
}
TRAINING = TrainResults(
    metric="accuracy",
    data=DataRecord(**DATA),
    training=Length(400, curve=CURVE),
    test_top5=None,
    per_class=[],
    exports={"best": Export(**EXPORT)},
)


def trial(number, state="complete", **changes):
    return {
        **{"number": number, "state": state, "fingerprint": f"net{number}", "failure": None},
        **{"flops": 900 + number, "params": 50, "val_accuracy": 0.5 + number / 8},
        **{"images": 400, "seconds": 1.5, "curve": CURVE, "latency_ms": None},
        "knobs": {"stage_a.depth": 2, "flops": 1000.0},
    } | changes


def entrant(name, fingerprint):
    return {
        **{"budget": 2_000_000, "entrant": name, "note": "", "fingerprint": fingerprint},
        **{"flops": 900, "params": 50, "seeds": [1, 2], "curve": CURVE, "latency_ms": 0.25},
        **{"val_accuracy": [0.5, 0.75], "test_accuracy": [0.25, 0.5], "test_top5": []},
        **{"pretrained": False, "export": None, "learning_rate": 0.1, "per_class": []},
    }


def write_search(run, trials, finished=True):
    best = [t for t in trials if t["state"] == "complete"][-1]
    verdict = {"budget": 2_000_000, "against": "rescaled", "interval": [-0.1, 0.1]}
    ending = {
        "comparison": [entrant("searched", best["fingerprint"]), entrant("rescaled", "plain")],
        "verdicts": [verdict | {"difference": 0.0, "verdict": "unclear", "matches": False}],
        "withheld": [],
        "exports": {"best": EXPORT | {"fingerprint": best["fingerprint"]}},
    }
    results = {
        **{"format": 1, "space": "inception_v3", "metric": "accuracy", "finished": finished},
        "run": {"id": "abc123", "name": run.name, "command": "the-command", "hardware": "a-cpu"}
        | {"seconds": 1, "versions": {}},
        "budget": {"flops": 2_000_000, "params": None},
        **{"data": DATA, "earlier": []},
        "training": {"images": 400},
        **{"trials": trials, "front": [best["number"]]},
        **{key: value if finished else type(value)() for key, value in ending.items()},
    }
    write_json(run / "config.yaml", {"space": SPACE, "search": {"trials": len(trials)}})
    if finished:
        write_whole(run / "export/best/model.safetensors", best["fingerprint"])
        write_json(run / "results.json", results)
        (run / "progress.json").unlink(missing_ok=True)
    else:
        write_json(run / "progress.json", results)


@pytest.fixture
def server(monkeypatch):
    with mock_wandb() as (state, environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(publish, "POLL_SECONDS", 0.05)
        monkeypatch.setattr(publish, "CONFIRMATION_PAUSES", (0, 0.1))
        yield state
        assert state.unexpected == []


@pytest.fixture
def run(tmp_path):
    write_search(tmp_path / "my run", [trial(0)])
    return tmp_path / "my run"


def finished(server):
    runs = server.projects["nas"].runs.values() if server.projects else []
    return sorted(run.fields["displayName"] for run in runs if run.state == "finished")


def assert_one_copy(project, trials=1):
    (sweep,) = project.sweeps
    assert len(project.runs) == trials + 3
    for name, run in project.runs.items():
        assert (run.fields["sweep"], run.state) == (sweep, "finished")
        expected = [] if name.endswith("summary") else CURVE
        assert [row["train_loss"] for row in run.history] == expected
    assert [artifact["state"] for artifact in project.artifacts] == ["COMMITTED"] * 4
    assert len(project.views) == 1


def ended(processes):
    """Orphans stay zombies in a container without an init process."""
    for _ in range(600):
        _, processes = psutil.wait_procs(processes, 0.05)
        with suppress(psutil.NoSuchProcess):
            if all(p.status() == psutil.STATUS_ZOMBIE for p in processes):
                return True
    return False


def uploaders():
    """This process's uploader, and its wandb-core."""
    (child,) = [p for p in psutil.Process().children() if "nas.tracking.uploader" in p.cmdline()]
    return [child, *child.children()]


def test_nothing_happens_without_a_project(server, run, capsys):
    check(WandbSettings())
    with following(run, WandbSettings()):
        upload(run, WandbSettings())
        log_training(WandbSettings(), run, {}, TRAINING)
    assert server.requests == []
    assert not (run / "wandb").exists()
    assert capsys.readouterr().out == ""


def test_check_needs_a_key_and_no_network(server, run, monkeypatch):
    check(ONLINE)
    monkeypatch.delenv("WANDB_API_KEY")
    with pytest.raises(UserError, match=r"^wandb.project needs an API key.*offline$"):
        upload(run, ONLINE)
    check(OFFLINE)
    Path(os.environ["NETRC"]).write_text(f"machine {server.url[7:]} login u password {'0' * 40}")
    check(ONLINE)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    with pytest.raises(UserError, match="'disabled'"):
        check(ONLINE)
    assert server.requests == []


@pytest.mark.parametrize("name", ["", "a/b", "what?", "x" * 129])
def test_check_refuses_bad_names(server, name):
    with pytest.raises(UserError, match=r"wandb\.project="):
        check(WandbSettings(name, mode="offline"))
    with pytest.raises(UserError, match=r"wandb\.entity="):
        check(WandbSettings("nas", name))


def test_upload_is_a_sweep_that_says_nothing_of_this_machine(server, run):
    failed = trial(1, "fail", val_accuracy=None, curve=[], failure="diverged")
    write_search(run, [trial(0), failed])
    sweep, workspace = upload(run, ONLINE).splitlines()
    assert sweep == f"{server.url}/{ENTITY}/nas/sweeps/sweep0"

    project = server.projects["nas"]
    name = project.views[0]["name"].removeprefix("nw-").removesuffix("-v")
    assert workspace == f"Workspace: {server.url}/{ENTITY}/nas?nw={name}"
    assert project.sweeps["sweep0"]["controller"] == {"type": "local"}
    assert project.sweeps["sweep0"]["parameters"] == {
        "target_flops": {"min": 0, "max": 2_000_000, "distribution": "int_uniform"},
        "stem_stride": {"values": [2, 4]},
        "stage_a_depth": {"min": 1, "max": 4, "distribution": "int_uniform"},
        "stage_a_width": {"min": 0.5, "max": 2.0, "distribution": "uniform"},
    }
    first = project.named("trial 0")
    assert first.config == {"stage_a_depth": 2, "target_flops": 1000}
    assert first.summary.items() >= {"val_accuracy": 0.5, "flops": 900, "params": 50}.items()
    assert [row["images"] for row in first.history] == [100, 200, 300, 400]
    assert project.named("trial 1").summary["failure"] == "diverged"
    baseline = project.named("rescaled at 2M")
    assert baseline.fields["tags"] == ["baseline", "rescaled"]
    assert (baseline.summary["val_accuracy"], baseline.summary["test_accuracy"]) == (0.625, 0.375)
    assert project.named("searched at 2M").fields["tags"] == ["searched"]

    summary = project.named("summary")
    front = json.loads(summary.files[summary.summary["front"]["path"]])
    assert dict(zip(front["columns"], *front["data"], strict=True))["flops"] == 900
    (model,) = [artifact for artifact in project.artifacts if artifact["type"] == "model"]
    assert (model["name"], model["files"]) == ("abc123-best", {"model.safetensors": b"net0"})

    view = json.loads(project.views[0]["spec"])["section"]
    panels = {
        panel["viewType"]: panel["config"]
        for section in view["panelBankConfig"]["sections"]
        for panel in section["panels"]
    }
    assert panels["Scatter Plot"]["xAxis"] == "summary:flops"
    assert panels["Scatter Plot"]["yAxis"] == "summary:val_accuracy"
    assert panels["Parameter Importance"]["targetKey"] == "val_accuracy"
    axes = [column["accessor"] for column in panels["Parallel Coordinates Plot"]["columns"]]
    assert axes[0] == "config:stage_a_depth.value"
    assert "abc123" in json.dumps(view["runSets"][0]["filters"])

    assert set(first.files) == {"config.yaml", "wandb-summary.json"}
    assert not any(first.fields.get(key) for key in ("host", "commit", "repo"))
    # The client itself writes each file's path into an artifact's manifest.
    sent = b"".join(body for name, body in server.requests if name != "/manifest").decode()
    private = ["the-command", "a-cpu", "nas.tracking", str(ROOT), str(run.parent), sys.executable]
    assert [text for text in [*private, f'"{socket.gethostname()}"'] if text in sent] == []
    assert list(Path(os.environ["WANDB_CACHE_DIR"]).iterdir()) == []


def test_repeating_moving_and_extending_make_no_duplicates(server, run):
    url = upload(run, ONLINE)
    shutil.rmtree(run / "wandb")
    run = run.rename(run.with_name("moved"))
    write_search(run, [trial(0)])
    server.requests.clear()
    assert upload(run, ONLINE) == url
    assert [name for name, body in server.requests if b"mutation" in body] == []
    project = server.projects["nas"]
    assert_one_copy(project)

    write_search(run, [trial(0, latency_ms=0.5), trial(1)])
    assert upload(run, ONLINE) == url
    assert project.named("trial 0").summary["latency_ms"] == 0.5
    assert [len(r.history) for r in project.runs.values()] == [4, 4, 4, 0, 4, 4]
    searched = [r for r in project.runs.values() if r.fields["displayName"] == "searched at 2M"]
    assert [r.fields["tags"] for r in searched] == [["superseded"], ["searched"]]
    models = [a["files"]["model.safetensors"] for a in project.artifacts if a["type"] == "model"]
    assert models == [b"net0", b"net1"]
    assert len(project.views) == 1

    upload(run, WandbSettings("another"))
    assert_one_copy(server.projects["another"], trials=2)


def test_an_upload_that_is_interrupted_at_each_step_is_completed(server, run):
    for step in ("GetSweep", "file_stream", "CommitArtifact"):
        server.trouble = lambda operation, _, at=step: operation.endswith(at) and "hang"
        server.requests.clear()
        with pytest.raises(KeyboardInterrupt), following(run, ONLINE):
            server.wait_until(lambda at=step: any(n.endswith(at) for n, _ in server.requests))
            processes = uploaders()
            raise KeyboardInterrupt
        assert ended(processes)
    server.trouble = lambda *_: None
    upload(run, ONLINE)
    assert_one_copy(server.projects["nas"])


def test_a_search_is_followed_through_an_outage(server, tmp_path, capsys):
    server.trouble = lambda *_: 400
    with following(tmp_path, ONLINE):
        write_search(tmp_path, [trial(0), trial(1, "running")], finished=False)
        server.wait_until(lambda: server.requests)
        server.trouble = lambda *_: None
        server.wait_until(lambda: finished(server) and server.projects["nas"].views)
        assert list(server.projects["nas"].runs) == ["abc123-trial-0"]
        assert min(p.nice() for p in uploaders()) > psutil.Process().nice()
        with pytest.raises(UserError, match="another process is uploading"):
            upload(tmp_path, ONLINE)
        write_search(tmp_path, [trial(0), trial(1, "pruned")])
    home = f"{server.url}/{ENTITY}/nas"
    assert capsys.readouterr().out.startswith(f"W&B: {home}/sweeps/sweep0\nWorkspace: {home}?nw=")
    assert_one_copy(server.projects["nas"], trials=2)


@pytest.mark.parametrize("trouble", ["hang", "crash"])
def test_trouble_ends_in_one_line(server, run, capsys, monkeypatch, trouble):
    monkeypatch.setattr(process, "PATIENCE_SECONDS", 0.2)
    server.trouble = lambda *_: "hang"
    with following(run, ONLINE):
        server.wait_until(lambda: server.requests)
        processes = uploaders()
        if trouble == "crash":
            processes[0].kill()
    (line,) = capsys.readouterr().out.splitlines()
    assert line.endswith(f"python -m nas.report 'run={run}' wandb.project=nas")
    assert ended(processes)


def test_upload_says_why_it_failed(server, run, tmp_path):
    with pytest.raises(UserError):
        upload(tmp_path / "nothing", ONLINE)
    assert not (tmp_path / "nothing").exists()
    server.trouble = lambda *_: 401
    with pytest.raises(UserError, match=r"^W&B cannot be reached, or refuses the key: [^\n]*$"):
        upload(run, ONLINE)


def test_a_search_without_a_comparison_arrives_though_its_workspace_is_refused(server, run):
    write_json(run / "results.json", results_of(run) | {"comparison": [], "verdicts": []})
    server.trouble = lambda operation, _: operation == "UpsertView2" and 403
    sweep, workspace = upload(run, ONLINE).splitlines()
    assert sweep.endswith("/sweeps/sweep0")
    assert workspace.startswith("The workspace could not be saved: ")
    assert finished(server) == ["summary", "trial 0"]
    tables = server.projects["nas"].named("summary").summary
    assert (bool(tables["front"]), tables.get("comparison")) == (True, None)


def test_data_that_the_server_dropped_is_not_called_a_success(server, run):
    server.trouble = lambda operation, _: operation.endswith("trial-0/file_stream") and 400
    with pytest.raises(UserError, match="has not confirmed 1 of the runs"):
        upload(run, ONLINE)


def test_the_uploader_ends_when_its_parent_is_killed(server, run):
    server.trouble = lambda *_: "hang"
    program = (
        "import sys, pathlib\n"
        "from nas.tracking.publish import following, WandbSettings\n"
        "with following(pathlib.Path(sys.argv[1]), WandbSettings('nas')):\n"
        "    print(sorted({'wandb', 'torch'} & set(sys.modules)), flush=True)\n"
        "    input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, run], cwd=ROOT, **pipes) as parent:
        assert parent.stdout.readline() == b"[]\n"
        server.wait_until(lambda: server.requests)
        processes = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(processes) == 2
    assert ended(processes)


def test_offline_records_then_a_full_sweep(server, run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("WANDB_API_KEY")
        with following(run, OFFLINE):
            pass
        records = set(run.glob("wandb/offline-run-*"))
        write_search(run, [trial(0, latency_ms=0.5)])
        assert upload(run, OFFLINE) == str(run / "wandb")
    updated = set(run.glob("wandb/offline-run-*"))
    assert (len(records), len(updated)) == (4, 4)
    assert server.requests == []

    (record,) = run.glob("wandb/offline-run-*-trial-0")
    subprocess.run([sys.executable, "-m", "wandb", "sync", record], check=True, cwd=run)
    assert finished(server) == ["trial 0"]
    upload(run, ONLINE)
    assert_one_copy(server.projects["nas"])


def test_a_training_is_one_run_or_else_an_offline_record(server, tmp_path, capsys):
    training = ({"recipe": {"dropout": 0.1}}, TRAINING)
    log_training(ONLINE, tmp_path, *training)
    ((name, logged),) = server.projects["nas"].runs.items()
    assert (logged.config, logged.summary["val_accuracy"]) == ({"recipe_dropout": 0.1}, 0.5)
    assert [row["train_loss"] for row in logged.history] == CURVE
    assert capsys.readouterr().out == f"W&B: {server.url}/{ENTITY}/nas/runs/{name}\n"

    server.trouble = lambda *_: 401
    log_training(ONLINE, tmp_path, *training)
    (record,) = tmp_path.glob("wandb/offline-run-*")
    assert capsys.readouterr().out.endswith(f"wandb sync {record}\n")


def test_the_agent_drives_the_shipped_sweep(server, tmp_path, monkeypatch):
    sweep = yaml.safe_load((ROOT / "sweeps/train.yaml").read_text())
    sweep["command"].append("profile=smoke")
    write_whole(tmp_path / "sweep.yaml", yaml.dump(sweep))
    chosen = {name: p.get("min", 2) for name, p in sweep["parameters"].items()}
    server.assignments.append(chosen)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for command in "sweep --project nas sweep.yaml", f"agent --count 1 {ENTITY}/nas/sweep0":
        arguments = [sys.executable, "-m", "wandb", *command.split()]
        subprocess.run(arguments, check=True, cwd=tmp_path, timeout=300)
    ((name, logged),) = server.projects["nas"].runs.items()
    assert (name, logged.fields["sweep"], logged.state) == ("agent0", "sweep0", "finished")
    assert logged.config.items() >= chosen.items()
    assert logged.summary.keys() >= {sweep["metric"]["name"], "flops", "params"}
    assert logged.history
