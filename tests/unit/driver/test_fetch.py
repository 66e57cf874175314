"""Merging two copies of a campaign that have both changed. The scripts run in a local bash."""

import io
import os
import shutil
import subprocess
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.run_store import RunStore
from fabneso_plus.driver.fetch import merge_campaign
from fabneso_plus.driver.file_transfer import FileTransfer
from fabneso_plus.driver.job_handle import JobHandle
from fabneso_plus.errors import MethodError
from fabneso_plus.execution.scripts import render_script
from fabneso_plus.execution.ssh.connection import unpack_archive
from fabneso_plus.reporting import outcome
from fabneso_plus.reporting.result import Result

MODEL = "def simulate(a, b=0):\n    return {'y': a + b if a >= 0 else float('nan')}\n"
CHUNK_BYTES = 1 << 16


class LocalMachine:
    """Fetches `remote` into `local`. It counts bytes, and can fail after some calls."""

    def __init__(self, local, remote):
        self.local, self.remote = local, remote

    def fetch(self, max_calls=1000, raw=False):
        self.byte_count, self.remaining_calls = 0, max_calls
        transfer = FileTransfer(
            self.download, self.local / ".fetch" / "m", CHUNK_BYTES, 4 * CHUNK_BYTES
        )
        merge_campaign(transfer, JobHandle(Campaign(self.local), "none", "run", None), raw=raw)
        return self.byte_count

    def download(self, template, directory, **variables):
        self.remaining_calls -= 1
        if self.remaining_calls < 0:
            raise ConnectionError
        machine = SimpleNamespace(results_path=str(self.remote.parent))
        script = render_script(
            template, machine=machine, campaign_name=self.remote.name, **variables
        )
        archive = subprocess.run(["bash", "-c", script], check=True, capture_output=True).stdout
        if template == "fetch":
            with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
                self.byte_count += sum(member.size for member in tar)
        unpack_archive(io.BytesIO(archive), directory)


@pytest.fixture
def machine(workspace, monkeypatch):
    """A local and a remote campaign that start from the same ensemble."""
    monkeypatch.setattr(outcome, "save_figures", lambda *_: [])
    workspace.write_files({"model.py": MODEL})
    local = fabneso_plus.ensemble("model.py:simulate", a="0:1", n=12, name="local").campaign
    return LocalMachine(local, shutil.copytree(local, local.with_name("remote")))


def test_failed_remote_task_keeps_local_result(machine):
    expected = fabneso_plus.pce_analysis(name="local").summary
    with pytest.raises(MethodError):
        fabneso_plus.pce_analysis(name="remote", a="-2:-1")
    machine.fetch()
    assert Result(machine.local, "pce_analysis").summary == expected


def test_later_result_of_each_task_wins(machine):
    fabneso_plus.run("model.py:simulate", a=0.25, name="local")
    fabneso_plus.run("model.py:simulate", a=0.5, name="remote")
    fabneso_plus.pce_analysis(name="remote")
    later_outputs = fabneso_plus.pce_analysis(name="local", a="0:2")["outputs"]
    run_table = (machine.local / "runs.csv").read_text()
    machine.fetch()
    assert Result(machine.local, "pce_analysis")["outputs"] == later_outputs
    assert Result(machine.local, "run")["outputs"] == {"y": 0.5}
    assert (machine.local / "runs.csv").read_text() == run_table
    page = (machine.local / "report.html").read_text(encoding="utf-8")
    assert all(f'id="{task}"' in page for task in ("run", "pce_analysis", "ensemble"))
    assert machine.fetch() == 0


def test_journal_is_only_extended(machine):
    (journal,) = (machine.remote / "journal").iterdir()
    content, local_journal = journal.read_bytes(), machine.local / "journal" / journal.name
    local_journal.write_bytes(content[:100])
    assert machine.fetch() == len(content) - 100
    journal.write_bytes(content[:200])
    assert machine.fetch() == 0
    assert len(RunStore(local_journal.parent).records) == 12


def test_large_file_resumes_and_sends_only_changed_ranges(machine):
    content = bytearray(np.random.default_rng(0).bytes(12 * CHUNK_BYTES))
    source, target = machine.remote / "results.h5", machine.local / "results.h5"
    earlier = target.read_bytes()
    source.write_bytes(content)
    with pytest.raises(ConnectionError):
        machine.fetch(max_calls=3)
    assert target.read_bytes() == earlier
    assert machine.fetch() == 4 * CHUNK_BYTES
    content[5] ^= 1
    source.write_bytes(content + b"new")
    assert machine.fetch() == CHUNK_BYTES + 3
    assert target.read_bytes() == source.read_bytes()


def test_raw_fetch_keeps_names_and_does_not_write_through_cache_symlink(machine, tmp_path):
    local, remote, name = machine.local, machine.remote, os.fsdecode(b"-a $b 'c'\n.txt")
    for directory in (local / "RUNS", remote / "RUNS" / "cached", tmp_path / "cache"):
        directory.mkdir(parents=True)
    (local / "RUNS" / "cached").symlink_to(tmp_path / "cache")
    for path in (remote / "RUNS" / "cached" / "stdout", remote / "RUNS" / name):
        path.write_text("fetched")
    machine.fetch(raw=True)
    assert not list((tmp_path / "cache").iterdir())
    assert (local / "RUNS" / name).read_text() == "fetched"
