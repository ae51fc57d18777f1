import torch
from support.helpers import SMALL

import capsx
from capsx.runtime import tensor_files
from capsx.study.opening import open_study


def test_a_checkpoint_is_read_once(tmp_path, monkeypatch):
    model = capsx.build("dr", (1, 28, 28), 10, seed=0, **SMALL).eval()
    capsx.save(model, tmp_path / "m")
    images, labels = capsx.dataset("digits", limit=10).batch(range(10))
    read, files = tensor_files.read, []

    def counted(file, *kind):
        files.append(file)
        return read(file, *kind)

    monkeypatch.setattr(tensor_files, "read", counted)
    for data in ("digits", (images, labels)):
        files.clear()
        models, _ = open_study(tmp_path / "m", data, limit=10)
        assert len(files) == 1
        assert torch.equal(models.models[0](images), model(images))
