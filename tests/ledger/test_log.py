"""The tree against its definition, public test cases, and Go's implementation."""

import json
import os
import subprocess
from base64 import b64decode, b64encode
from pathlib import Path

import pytest

from tests.ledger.servers import absent, program
from zkunlearn.circuits.errors import Rejected
from zkunlearn.circuits.tlog import merkle
from zkunlearn.circuits.tlog.entries import Erased
from zkunlearn.circuits.tlog.notes import open_checkpoint
from zkunlearn.circuits.tlog.tiles import Tile, TiledTree
from zkunlearn.ledger import NotFound
from zkunlearn.ledger.stores import log
from zkunlearn.verifier import check_log

VECTORS = Path(
    os.environ.get("MERKLE_VECTORS", Path(__file__).parents[3] / "shared/vectors/merkle.json")
)


def root_of(leaves):
    if len(leaves) == 1:
        return leaves[0]
    half = max(2**k for k in range(len(leaves).bit_length()) if 2**k < len(leaves))
    return merkle.node_hash(root_of(leaves[:half]), root_of(leaves[half:]))


def accepted(check, *arguments):
    try:
        check(*arguments)
    except Rejected:
        return False
    return True


@pytest.mark.parametrize("size", range(1, 20))
def test_every_proof_passes_and_fails_with_any_element_changed(size):
    leaves = [merkle.leaf_hash(b"%d" % k) for k in range(size)]
    root = root_of(leaves)
    for k in range(size):
        for prove, check, place, start in (
            (merkle.prove_inclusion, merkle.check_inclusion, k, leaves[k]),
            (merkle.prove_consistency, merkle.check_consistency, k + 1, root_of(leaves[: k + 1])),
        ):
            proof = prove(place, size, lambda a, b: root_of(leaves[a:b]))
            assert accepted(check, place, size, start, proof, root)
            wrong = [[*proof[:j], bytes(32), *proof[j + 1 :]] for j in range(len(proof) + 1)]
            assert not any(accepted(check, place, size, start, other, root) for other in wrong)
            assert not accepted(check, place, size, bytes(32), proof, root)


@pytest.mark.skipif(not VECTORS.exists(), reason="set MERKLE_VECTORS to transparency-dev's cases")
@pytest.mark.parametrize(
    ("kind", "check", "fields"),
    [
        ("inclusion", merkle.check_inclusion, ("leafIdx", "treeSize", "leafHash", "root")),
        ("consistency", merkle.check_consistency, ("size1", "size2", "root1", "root2")),
    ],
)
def test_the_public_cases(kind, check, fields):
    cases = json.loads(VECTORS.read_text())[kind]
    assert len(cases) > 90
    for case in cases:
        place, size, start, root = (case[field] for field in fields)
        proof = [b64decode(item or "") for item in case["proof"] or []]
        found = accepted(check, place, size, b64decode(start or ""), proof, b64decode(root or ""))
        assert found != case["wantErr"], case["desc"]


def test_tile_paths():
    assert Tile(2, 1234067, 5).path == "tile/2/x001/x234/067.p/5"
    assert Tile.parse("tile/entries/x001/000") == Tile(None, 1000)
    for path in (
        "tile/0/x000/001",
        "tile/0/000.p/0",
        "tile/0/000.p/256",
        "tile/0/000.p/01",
        "tile/0/1",
    ):
        assert Tile.parse(path) is None


def test_a_tile_that_is_too_short_gives_no_root():
    with pytest.raises(Rejected, match="lacks a tile"):
        TiledTree(lambda *_: bytes(3 * 32)).subtree(0, 4)


def entry(index):
    return Erased(f"{index:064x}")


@pytest.fixture
def grown(ledger):
    """Checkpoints on both sides of the tiles' edges, up to a third level."""
    checkpoints = []
    for size in (1, 255, 256, 257, 700, 65_535, 65_536, 66_000):
        with ledger.stores.writing() as db:
            log.append(db, [entry(k) for k in range(log.position(db).size, size)])
        checkpoints.append(open_checkpoint(ledger.log_file("checkpoint").decode(), ledger.key))
    return checkpoints


def test_the_tiles_give_the_roots_that_the_entries_give(ledger, grown):
    assert check_log(ledger.log_file, ledger.key, grown).checkpoint == grown[-1]
    assert len(ledger.log_file("tile/1/000.p/2")) == 64
    for path in (
        "tile/2/000.p/2",
        "tile/0/257",
        "tile/entries/257",
        "proof/66000",
        "../ledger.json",
    ):
        with pytest.raises(NotFound):
            ledger.log_file(path)


def test_gos_sumdb_accepts_the_checkpoint_tiles_and_proofs(ledger, grown, tmp_path):
    def text(data):
        return b64encode(data).decode()

    go, packages = program("go"), Path("/usr/share/gocode")
    if not (packages / "src/golang.org/x/mod").exists():
        absent("golang-golang-x-mod-dev")
    tiles = [Tile(0, 0), Tile(0, 1), Tile(0, 255), Tile(0, 256), Tile(0, 257, 208), Tile(1, 0)]
    given = {
        "Key": (ledger.stores.folder / "log.pub").read_text().strip(),
        "Note": ledger.log_file("checkpoint").decode(),
        "Tiles": {
            t.path: text(ledger.log_file(t.path)) for t in [*tiles, Tile(1, 1, 1), Tile(2, 0, 1)]
        },
        "Records": [
            {
                "Index": k,
                "Entry": text(entry(k).encode()),
                "Proof": ledger.log_file(f"proof/{k}").decode().split("\n\n")[0].split("\n")[2:],
            }
            for k in (0, 255, 256, 65_535, 65_536, 65_999)
        ],
        "Earlier": [
            {
                "Size": c.size,
                "Root": text(c.root),
                "Proof": [*map(text, ledger.consistency(c.size)[1])],
            }
            for c in grown
        ],
    }
    environment = os.environ | {"GO111MODULE": "off", "GOPATH": str(packages)}
    environment["GOCACHE"] = str(tmp_path / "cache")
    source = Path(__file__).with_name("go") / "main.go"
    subprocess.run([go, "build", "-o", tmp_path / "client", source], env=environment, check=True)

    def verdict():
        done = subprocess.run(
            tmp_path / "client", input=json.dumps(given), text=True, capture_output=True
        )
        return done.stdout

    assert verdict() == "accepted 6 8\n"
    given["Records"][2]["Entry"] = text(b"another entry")
    assert "invalid" in verdict()
