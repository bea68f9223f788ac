"""Tables, and choosing what to forget from one data set."""

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image
from torch import nn

from zkunlearn.circuits.errors import InputError
from zkunlearn.unlearning import InputSpec, Model, read_data, split
from zkunlearn.unlearning.data import Source
from zkunlearn.unlearning.selecting import listed, row_numbers

CLEAN = "user,a,b,label\nann,1,2.5,cat\nbob,3,-4,dog\nann,5,0,dog\n"
X, NAMES = [[1, 2.5], [3, -4], [5, 0]], ["cat", "dog", "dog"]
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs and a mark": "\ufeff" + CLEAN.replace(",", "\t"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n" + CLEAN.replace("\nbob", "\n\n,,,\nbob") + ",,,\n,,,\n\n",
    "a title": "Pets, as of May\n\n" + CLEAN,
    "a title in a sheet": "Pets,,,\n,,,\n" + CLEAN,
    "capitals and spaces": CLEAN.replace("user,a,b,label", "User,A ,B,LABEL").replace(",", ", "),
    "quotes": "".join(",".join(f'"{c}"' for c in row.split(",")) + "\n" for row in CLEAN.split()),
    "an index": "".join(
        f"{k},{row}\n" for k, row in zip(["", 0, 1, 2], CLEAN.split(), strict=True)
    ),
    "a separator at the end": CLEAN.replace("\n", ",\n"),
}


def table(tmp_path, text, name="pets.CSV", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_data(tmp_path / name, **{"ignore": ["user"]} | options)


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_table_as_people_save_it(text, tmp_path):
    data = table(tmp_path, text)
    assert (data.records.tolist(), data.labels.tolist(), data.features) == (X, NAMES, ("a", "b"))


def test_parquet_with_a_named_label(tmp_path):
    columns = {
        "User": ["ann", "bob", "ann"],
        "a": [1, 3, 5],
        "b": [2.5, -4, 0],
        "Sick": [True, False, True],
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "t.parquet")
    data = read_data(tmp_path / "t.parquet", label="sick", ignore=["user"])
    assert (data.records.tolist(), data.labels.tolist()) == (X, ["1", "0", "1"])
    with pytest.raises(InputError, match="not a readable Parquet"):
        table(tmp_path, CLEAN, "t.parquet")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace(",", ";").replace("2.5", "2,5"), "record 1 .* '2,5' as its b"),
        (CLEAN.replace("-4", ""), "record 2 .* nothing as its b"),
        (CLEAN.replace("user", "owner"), "--ignore owner"),
        (CLEAN.replace("dog\nann", "dog,7\nann"), "record 2 .* without a name"),
        (CLEAN.replace("cat", ""), "record 1 .* no label"),
        (CLEAN.replace("a,b", "a,A"), "two columns named a"),
        (CLEAN.replace("a,b", "a,target"), "both target and label"),
        (CLEAN.replace("cat", "katt\xe9").encode("latin-1"), "not UTF-8"),
        ("1,2,0\n3,4,1\n", "no header"),
        ("a,b,label\n", "is empty"),
        ("", "no header"),
    ],
)
def test_what_is_ambiguous_is_named(text, words, tmp_path):
    with pytest.raises(InputError, match=words):
        table(tmp_path, text)


def test_labels_and_columns_mean_the_same_in_every_file(tmp_path):
    model, data = Model(nn.Linear(2, 2), InputSpec()), table(tmp_path, CLEAN)
    sets = model.datasets(*split(data, classes=["DOG"]))
    assert [Source(own, "").whole().y.tolist() for own in sets] == [[1, 1], [0]]
    with pytest.raises(InputError, match=r"column a where .* has b"):
        model.datasets(data, table(tmp_path, CLEAN.replace("a,b", "b,a"), "other.csv"))
    with pytest.raises(InputError, match="spelt in two ways"):
        Model(nn.Linear(2, 3), InputSpec()).datasets(
            table(tmp_path, CLEAN.replace("0,dog", "0,Dog"))
        )


def test_labels_that_look_like_something_else(tmp_path):
    answers = table(tmp_path, "age,pay,approved\n30,1.5,N\n32,3.5,Y\n", ignore=["approved"])
    assert (answers.features, len(answers.records)) == (("age", "pay"), 2)
    files = [table(tmp_path, f"a,b,y\n{rows}") for rows in ("1,1,1.0\n", "1,1,1\n2,2,2\n3,3,3+\n")]
    sets = Model(nn.Linear(2, 3), InputSpec()).datasets(*files)
    assert [own.labels.tolist() for own in sets] == [[0], [0, 1, 2]]
    spelt = table(tmp_path, CLEAN.replace("0,dog", "0,Dog"))
    assert (
        len(split(spelt, classes=["dog"], spec=InputSpec(classes=("cat", "dog")))[0].records) == 2
    )
    with pytest.raises(InputError, match="the model has the column b"):
        Model(nn.Linear(2, 2), InputSpec(features=("b", "a"))).datasets(table(tmp_path, CLEAN))


def test_image_folders_that_would_be_misread(tmp_path):
    for name in ("train/cat", "val/cat"):
        (tmp_path / name).mkdir(parents=True)
        Image.new("RGB", (2, 2)).save(tmp_path / name / "a.PNG")
    with pytest.raises(InputError, match="are no classes"):
        read_data(tmp_path).indexes({})
    (tmp_path / "train/cat/b.HEIC").touch()
    with pytest.raises(InputError, match="convert it"):
        read_data(tmp_path / "train")


def test_choosing_by_subject_row_or_class(tmp_path):
    data = table(tmp_path, CLEAN)
    (tmp_path / "ids.txt").write_text("\ufeffann\r\n\r\n")
    where = [("User", value) for value in listed(f"@{tmp_path / 'ids.txt'}")]
    assert [part.records.tolist() for part in split(data, where=where)] == [X[::2], X[1:2]]
    assert split(data, rows=row_numbers("0, 1-1", 3))[0].column("user").tolist() == ["ann", "bob"]
    np.savez(tmp_path / "d.npz", x=X, y=np.eye(2)[[0, 1, 1]], id=[7.0, 8, 9])
    arrays, spec = read_data(tmp_path / "d.npz"), InputSpec(classes=("cat", "dog"))
    assert (
        split(arrays, classes=["Cat"], where=[("id", "9")], spec=spec)[1].records.tolist() == X[1:2]
    )
    for choice, words in (
        ({"where": [("user", "Ann")]}, "check its spelling"),
        ({"classes": ["cat", "dog"]}, "every record"),
        ({"rows": [3]}, "rows 0 to 2"),
        ({}, "no record"),
    ):
        with pytest.raises(InputError, match=words):
            split(data, **choice)
    for text in ("0-99999999999", "first", "2-1"):
        with pytest.raises(InputError, match="row"):
            row_numbers(text, 3)
