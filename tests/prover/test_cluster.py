"""Proof parts, shadow models and SISA's shards on a real local Dask cluster."""

import os
import signal
import time
from datetime import UTC, datetime, timedelta

import dask.config
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Client, LocalCluster, Security

from tests import kit
from tests.cli.commands import refused, run
from tests.methods.test_guarantees import same
from zkunlearn.attacks import ATTACKS, audit
from zkunlearn.circuits.errors import Error
from zkunlearn.prover import cluster as module
from zkunlearn.prover import unlearn
from zkunlearn.prover.cluster import cluster
from zkunlearn.prover.step import Step
from zkunlearn.unlearning import digits, make_state
from zkunlearn.unlearning.rehearsing import GroupObs
from zkunlearn.verifier import verify

LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


@pytest.fixture(scope="module")
def workers():
    with LocalCluster(n_workers=2, **LOCAL) as made, Client(made, set_as_default=False) as client:
        yield client


def finished(client):
    def count(dask_worker):
        return dask_worker.state.executed_count

    return sum(client.run(count).values())


def test_a_proof_survives_a_worker_that_is_killed(workers, tmp_path, rng, monkeypatch):
    with cluster(workers.scheduler.address):
        space = kit.enrolled(tmp_path / "space", [(1, 96, 64)], rng, {"width": 512, "part_bits": 9})
    assert finished(workers) >= 12
    victims, store = [min(workers.run(os.getpid).values())], Step.store

    def killing(*given):
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)
        store(*given)

    monkeypatch.setattr(Step, "store", killing)
    run(
        "unlearn",
        space.root,
        kit.request(space, kit.random_masks(space, rng)),
        "--scheduler",
        workers.scheduler.address,
    )
    assert not victims
    assert verify(space.evidence, release=space.release).certificates == 1
    workers.wait_for_workers(2)


def test_shards_and_shadows_are_what_they_are_here(workers, tmp_path):
    job, skip = digits.prepare(width=8), [a.name for a in ATTACKS if a.name != "u-lira"]
    data = [(x[:40], y[:40]) for x, y in (job.forget, job.retain)]

    def results(name):
        shards = make_state(
            "sisa", job.model, job.calibration, tmp_path / name, settings={"epochs": 2}
        )
        given = {
            "train": digits.train,
            "unlearn": GroupObs([], 5),
            "seeds": 0,
            "shadows": 4,
            "skip": skip,
        }
        return shards, audit(job.model, job.model, *data, job.holdout, **given)[
            "u-lira"
        ].after.value

    before = finished(workers)
    with cluster(workers.scheduler.address):
        there = results("there")
    here = results("here")
    assert finished(workers) == before + 8
    assert same(here[0], there[0])
    assert here[1] == pytest.approx(there[1], abs=0.05)


@pytest.mark.parametrize(
    "address", ["tcp://192.0.2.1:8786", "cluster.example:8786", "ws://[2001:db8::1]:1", "tcp://["]
)
def test_only_loopback_goes_without_tls(address, space, monkeypatch):
    monkeypatch.setattr("distributed.Client", lambda *_, **__: pytest.fail("it tried to connect"))
    assert "must be a tls://" in refused("unlearn", space.root, "asked", "--scheduler", address)


def test_a_worker_elsewhere_needs_tls_too(workers, space, monkeypatch):
    monkeypatch.setattr(Client, "nthreads", lambda _: {"tcp://192.0.2.1:9000": 1})
    assert "192.0.2.1:9000 must be" in refused(
        "unlearn", space.root, "asked", "--scheduler", workers.scheduler.address
    )


def test_jobs_go_only_to_this_machine_and_a_lost_scheduler_is_one_error(workers, monkeypatch):
    asked, submit = [], Client.submit

    def cancelled(client, *given, **options):
        asked.append(options["workers"])
        (future := submit(client, *given, **options)).cancel()
        return future

    monkeypatch.setattr(Client, "submit", cancelled)
    with cluster(workers.scheduler.address), pytest.raises(Error, match="the cluster failed"):
        list(module.elsewhere(time.sleep, [1]))
    assert asked == [["127.0.0.1"]]


def test_over_tls(space, rng, tmp_path, monkeypatch):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now = datetime.now(UTC)
    signed = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (file := tmp_path / "all.pem").write_bytes(
        signed.public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    settings = {
        f"distributed.comm.tls.{k}": str(file)
        for k in ("ca-file", "client.cert", "worker.cert", "scheduler.cert")
    }
    monkeypatch.setattr(module, "_WAIT_SECONDS", 5)
    with dask.config.set(settings):
        security = Security(require_encryption=True)
    with LocalCluster(
        n_workers=1, processes=False, protocol="tls://", security=security, **LOCAL
    ) as made:
        assert "Dask's configuration" in refused(
            "unlearn", space.root, "asked", "--scheduler", made.scheduler_address
        )
        with dask.config.set(settings), cluster(made.scheduler_address):
            assert unlearn(space.root, kit.request(space, kit.random_masks(space, rng))).step == 1
