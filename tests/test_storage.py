"""`storage=`, against a real PostgreSQL on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import optuna
import pytest
from helpers import Pretend, command
from wandb_mock import mock_wandb

import nas
from nas.errors import UserError, without_passwords
from nas.report import main as report
from nas.workers.here import working_here

PASSWORD = "s3cret-w0rd"


@pytest.fixture(scope="module")
def database():
    folders = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    if not (initdb := shutil.which("initdb", path=os.pathsep.join(folders))):
        pytest.skip("needs PostgreSQL's server")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as home:
        Path(home, "password").write_text(PASSWORD)
        if user:
            shutil.chown(home, user)

        def run(program, *arguments):
            line = [Path(initdb).with_name(program), "-D", "data", *arguments]
            subprocess.run(line, cwd=home, user=user, check=True, stdout=subprocess.DEVNULL)

        run(
            "initdb",
            "--username=me",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--no-sync",
            "--encoding=UTF8",
        )
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {home} -F")
        yield f"postgresql://me:{PASSWORD}@127.0.0.1:{port}/postgres"
        run("pg_ctl", "stop", "-m", "immediate")


def test_searches_share_a_database_stop_and_continue(search, database, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        search(Pretend(stop_after=7), f"storage={database}")
    results = search(Pretend(), f"storage={database}")
    url = database.replace("://", "+psycopg://")
    (name,) = optuna.get_all_study_names(url)
    study = optuna.load_study(study_name=name, storage=url)
    assert len(study.trials) == 12
    assert {trial.number for trial in study.best_trials} == set(results["front"])
    assert not (tmp_path / "run/study.log").exists()

    (tmp_path / "run").rename(tmp_path / "first")
    assert len(search(Pretend(), f"storage={database}", "search.trials=3")["trials"]) == 3
    optuna.delete_study(study_name=name, storage=url)
    with pytest.raises(UserError, match="no longer has this run's study"):
        search(Pretend(), f"storage={database}", f"run={tmp_path / 'first'}")


def test_the_password_reaches_no_file_no_output_and_not_wandb(
    database, colours, tmp_path, monkeypatch, capfd
):
    def in_this_process(setup, store):
        return working_here(setup.dataset, "cpu", store, checkpoint_seconds=120)

    monkeypatch.setattr("nas.run.run.open_workers", in_this_process)
    options = "+space=inception_v1", "baselines=[]", "space.stem.stride=4", "search.trials=3"
    with mock_wandb() as (server, environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        run = f"run={tmp_path}", f"storage={database}", "wandb.project=2024", "workers=1"
        nas.find(*colours, *options, *run, "recipe.images=32")
        project = server.projects["2024"]
        assert len(project.runs) == 3 + 2 + 1
        report(f"run={tmp_path}", "wandb.project=2024")
        assert (len(project.runs), len(project.sweeps), server.unexpected) == (6, 1, [])
        sent = repr([vars(run) for run in project.runs.values()])
    assert "me:***@127.0.0.1" in sent
    assert "me:***@127.0.0.1" in (tmp_path / "report.html").read_text()
    printed = "".join(capfd.readouterr())
    assert printed.count("Workspace: ") == 2
    assert PASSWORD not in sent + printed
    for path in tmp_path.rglob("*"):
        assert not path.is_file() or PASSWORD.encode() not in path.read_bytes(), path


def test_a_wrong_password_is_one_line_without_it(database):
    url = database.replace(PASSWORD, "mistaken")
    (line,) = command(
        "search", "+space=inception_v3", f"storage={url}", status=2
    ).stderr.splitlines()
    assert "password authentication failed" in line
    assert "mistaken" not in line


@pytest.mark.parametrize(
    "url",
    ["mysql://me:top/se:cret@host/db", "postgresql://host/db?user=me&password=top cret&ssl=1"],
)
def test_passwords_are_hidden_wherever_they_stand(url):
    hidden = without_passwords(f"storage={url}")
    assert "top" not in hidden
    assert "cret" not in hidden
    assert "host/db" in hidden
