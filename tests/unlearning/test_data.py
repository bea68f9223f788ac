"""Every form of the same data gives the same records."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from zkunlearn.circuits.errors import InputError
from zkunlearn.unlearning import InputSpec, Model, load_weights, read_data
from zkunlearn.unlearning.data import Source

X, Y = torch.arange(600.0).reshape(300, 2), torch.arange(300) // 100


class Stream(IterableDataset):
    def __iter__(self):
        return ({"pixel_values": x, "labels": y} for x, y in zip(X, Y, strict=True))


FORMS = {
    "tensors": (X, Y),
    "arrays": (X.double().numpy(), Y.numpy().astype(np.uint8)),
    "dataset": TensorDataset(X, Y),
    "loader": DataLoader(TensorDataset(X, Y), 7),
    "stream": Stream(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_bounded_sample_is_even_and_keeps_its_labels(form):
    source = Source(FORMS[form], "given")
    sample = source.sample(60)
    assert (len(sample.x.unique(dim=0)), sample.x.dtype) == (60, torch.float32)
    assert torch.equal(sample.y, sample.x[:, 0].long() // 200)
    assert sample.y.bincount().min() >= 10
    assert source.classes == {0, 1, 2}
    assert source.sample(1000, {1}).y.tolist() == [1] * 100
    assert torch.equal(torch.cat([batch.x for batch in source.everything()]), X)


def records(path, spec=None, outputs=3):
    model = Model(nn.Sequential(nn.Flatten(), nn.Linear(2, outputs)), spec or InputSpec())
    (batch, *_) = Source(model.datasets(read_data(path))[0], "given").everything()
    return batch


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": X[::60], "Y": Y[::60]},
        {"x": X[::60].numpy().astype(">f8"), "y": Y[::60].float()},
        {"x": np.asfortranarray(X[::60].half()), "y": Y[::60, None].int(), "more": [1]},
        {"x": X[::60], "y": nn.functional.one_hot(Y[::60])},
        {"x": X[::60], "y": np.array(["ant", "bee", "cow"])[Y[::60]]},
    ],
)
def test_npz_files_as_people_save_them(tmp_path, arrays):
    np.savez_compressed(tmp_path / "data.npz", **arrays)
    batch = records(tmp_path / "data.npz")
    assert torch.equal(batch.x, X[::60])
    assert torch.equal(batch.y, Y[::60])


def test_an_npz_with_one_number_as_its_label_is_one_record(tmp_path):
    np.savez(tmp_path / "one.npz", x=X[0], y=Y[0])
    batch = records(tmp_path / "one.npz")
    assert torch.equal(batch.x, X[:1])
    assert torch.equal(batch.y, Y[:1])


def save_image(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("RGB", (4, 2), (128,) * 3)).save(path, **options)


def test_image_folders_as_people_leave_them(tmp_path):
    rotated = Image.Exif()
    rotated[0x0112] = 6
    save_image(tmp_path / "0/a.PNG")
    save_image(tmp_path / "0/deeper/grey.bmp", Image.new("L", (4, 2), 128))
    save_image(tmp_path / "0/alpha.png", Image.new("RGBA", (4, 2), (128, 128, 128, 255)))
    save_image(tmp_path / "2/deep.png", Image.new("I;16", (4, 2), 128 * 257))
    save_image(tmp_path / "2/turned.JPG", Image.new("RGB", (2, 4), (128,) * 3), exif=rotated)
    for stray in ("0/._a.PNG", "2/Thumbs.db", "notes.txt", ".cache/a.png", "__MACOSX/a.png"):
        (tmp_path / stray).parent.mkdir(exist_ok=True)
        (tmp_path / stray).write_text("not an image")
    batch = records(tmp_path)
    assert batch.y.tolist() == [0, 0, 0, 2, 2]
    assert torch.equal(batch.x, torch.full((5, 2, 4, 3), 128, dtype=torch.uint8))


def test_a_label_means_one_class_whichever_classes_a_folder_has(tmp_path):
    for name in ("forget/bee", "retain/ant", "retain/cow"):
        save_image(tmp_path / name / "0.png")
    spec = InputSpec(preprocess=lambda image: np.float32(image.size))
    files = [read_data(tmp_path / name) for name in ("forget", "retain")]
    forget, retain = Model(nn.Linear(2, 3), spec).datasets(*files)
    assert (forget.labels.tolist(), retain.labels.tolist()) == ([1], [0, 2])
    with pytest.raises(InputError, match="--classes"):
        Model(nn.Linear(2, 4), spec).datasets(*files)
    assert records(tmp_path / "retain", InputSpec(classes=("Cow", "Bee", "Ant"))).y.tolist() == [
        2,
        0,
    ]
    with pytest.raises(InputError, match="'cow' names none"):
        records(tmp_path / "retain", InputSpec(classes=("ant", "bee")))


def test_unusable_images_are_named(tmp_path):
    save_image(tmp_path / "0/a.png")
    save_image(tmp_path / "0/b.png", Image.new("RGB", (9, 9)))
    with pytest.raises(InputError, match="differ in shape"):
        records(tmp_path)
    (tmp_path / "0/b.png").write_text("broken")
    with pytest.raises(InputError, match=r"b\.png is not a readable image"):
        records(tmp_path)
    save_image(tmp_path / "loose.png")
    with pytest.raises(InputError, match="subfolder for each class"):
        records(tmp_path)


def test_a_training_checkpoint_with_a_module_prefix(tmp_path):
    trained, fresh = nn.Linear(2, 2), nn.Linear(2, 2)
    state = {f"module.{key}": value for key, value in trained.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state}, tmp_path / "last.ckpt")
    load_weights(fresh, tmp_path / "last.ckpt")
    assert torch.equal(fresh.weight, trained.weight)
