"""Two machines, told apart by their caches, on one S3 workspace. Runs where there is only loopback."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
from scenario import CONFIG, FOLDER, start_s3

import mobility
from mobility import MobilityError
from mobility.core import lease, storage
from mobility.core.manifest import Manifest
from mobility.core.workspace import write_text

HOLD = "import sys, mobility\nwith mobility.open(sys.argv[1]).workspace.locked(): print(flush=True); sys.stdin.read()"


def use_a_profile():
    keys = [f"{name.lower()} = {os.environ.pop(name)}" for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")]
    (FOLDER / "credentials").write_text("\n".join(["[city]", *keys]))
    os.environ.update(AWS_PROFILE="city", AWS_SHARED_CREDENTIALS_FILE=str(FOLDER / "credentials"))
    # A client that misses the profile would turn to a cloud's metadata address next.
    for name in ("AWS_METADATA_ENDPOINT", "AWS_EC2_METADATA_SERVICE_ENDPOINT"):
        os.environ[name] = os.environ["AWS_ENDPOINT_URL"]


with ExitStack() as cleanup:
    start_s3(cleanup)
    use_a_profile()
    project = mobility.open(CONFIG, f"mlflow.uri=sqlite:///{FOLDER}/shared.db", "model.epochs=1", *sys.argv[3:])
    elsewhere = {**os.environ, "MOBILITY_CACHE": str(FOLDER / "elsewhere")}
    with subprocess.Popen([sys.executable, "-c", HOLD, CONFIG], env=elsewhere, stdin=-1, stdout=-1) as other:
        assert other.stdout.readline()
        with pytest.raises(MobilityError, match=f"Another run .process {other.pid}"):
            project.prepare()
        other.kill()
    lease.EXPIRES_AFTER_S = 1
    project.prepare()
    project.train()
    stored = [file.path for file in storage.listing(f"{project.workspace.location}/artifacts", recursive=True)]
    assert any(path.endswith("model/MLmodel") for path in stored)
    assert not (project.workspace.root / "artifacts").exists()
    assert len(project.predict(project.table("stays")[:9]))

    with project.workspace.locked(), pytest.raises(MobilityError, match="Something else has changed"):
        write_text(f"{project.workspace.tables}/_manifest.json", Manifest(state="theirs").model_dump_json())
        Manifest(state="ours").save(project.workspace.tables)
    assert project.tables.digest() == "theirs"
    assert not storage.exists(f"{project.workspace.location}/.mobility/lease.json")
