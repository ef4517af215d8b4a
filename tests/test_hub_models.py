import json
import shutil
from contextlib import ExitStack

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

import gloam
from gloam import GloamError
from tests.support import noise, save_coco, save_json

NAMES = {0: "N/A", 1: "cat", 2: "N/A", 3: "dog"}
SIZE = {"shortest_edge": 64, "longest_edge": 96}


def tiny_config(family):
    small = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4}
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 12, "id2label": NAMES}
    sizes |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    if family == "RTDetr":
        backbone = transformers.RTDetrResNetConfig(**small, out_indices=[2, 3, 4])
        sizes |= {"encoder_in_channels": [8, 16, 16], "encoder_hidden_dim": 32}
        sizes |= {"decoder_in_channels": [32] * 3}
    else:
        backbone = transformers.ResNetConfig(**small, out_indices=[4])
    return getattr(transformers, f"{family}Config")(backbone_config=backbone, **sizes)


def saved(folder, family, processor):
    torch.manual_seed(0)
    network = getattr(transformers, f"{family}ForObjectDetection")(tiny_config(family)).eval()

    def spread(layer, inputs):
        """Or every query would give the same class."""
        middle = inputs[0].mean((0, 1))
        layer.weight /= ((inputs[0] - middle) @ layer.weight.T).std()
        layer.bias.copy_(-layer.weight @ middle)

    with torch.no_grad(), ExitStack() as hooks:
        for weight in network.parameters():
            if weight.ndim > 1:
                weight.normal_(0, 1 / weight[0].numel() ** 0.5)
        for name, layer in network.named_modules():
            if "class_" in name and isinstance(layer, torch.nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(spread))
        network(**processor(noise(), return_tensors="pt"))
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return network


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub") / "owner/detr"
    saved(folder, "Detr", transformers.DetrImageProcessor(size=SIZE))
    return folder


def assert_equal_to_transformers(found, network, processor, picture, **options):
    with torch.inference_mode():
        outputs = network(**processor(picture, return_tensors="pt", **options))
    (theirs,) = processor.post_process_object_detection(outputs, 0.01, [picture.shape[:2]])
    names = np.array([network.config.id2label[label] for label in theirs["labels"].tolist()])
    rows = [row for row in np.argsort(-theirs["scores"].numpy(), kind="stable") if names[row] != "N/A"]
    assert rows
    assert found.names == names[rows].tolist()
    assert found.scores == pytest.approx(theirs["scores"].numpy()[rows], abs=1e-6)
    within = theirs["boxes"].numpy()[rows].clip(0, picture.shape[1::-1] * 2)
    assert found.boxes == pytest.approx(within, abs=1e-3)


@pytest.mark.parametrize(
    ("family", "saved_with", "size"),
    [
        ("Detr", "Detr", SIZE),
        ("RTDetr", "RTDetr", {"height": 64, "width": 64}),
        ("ConditionalDetr", "Detr", SIZE),  # a sigmoid head beside a softmax family's processor
    ],
)
def test_boxes_equal_those_of_transformers(tmp_path, family, saved_with, size):
    network = saved(tmp_path / "m", family, getattr(transformers, f"{saved_with}ImageProcessor")(size=size))
    processor, detector = getattr(transformers, f"{family}ImageProcessor")(size=size), gloam.load("hf:m")
    assert detector.classes == ("cat", "dog")
    for picture in (noise(150, 70), noise(41, 53)):
        assert_equal_to_transformers(detector(picture, score=0.01), network, processor, picture)
    doubled = {key: 2 * side for key, side in size.items()}
    found = detector(picture, score=0.01, size=128)
    assert_equal_to_transformers(found, network, processor, picture, size=doubled)


def test_a_hub_model_is_scored_in_tiles_and_takes_any_picture(detr, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOAM_PRETRAINED", str(detr.parents[1]))
    detector = gloam.load("hf:owner/detr", precision="float32")
    assert detector.digest() == gloam.load(detr).digest() != detector.with_options(size=96).digest()
    metrics = gloam.evaluate(save_coco(tmp_path / "labels.json"), detector, tile=64, classes="dog")
    assert list(metrics["by_class"]) == ["dog"]
    for picture in (noise(900, 1), noise(3, 3), noise().astype(np.uint16) * 200):
        assert detector(picture, score=0).boxes.max(initial=0) <= max(picture.shape[:2])
    with pytest.raises(GloamError, match="cannot run hf:owner/detr in int8"):
        gloam.load("hf:owner/detr", precision="int8")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "vit"}, "not an object detector.*'vit'"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "needs code from the hub"),
        ({"_attn_implementation_internal": "owner/kernel"}, "needs code from the hub"),
        ({"decoder_layers": 2}, "lacks the weights"),
        ({"d_model": 64}, "Cannot load"),
    ],
)
def test_what_is_no_plain_detector_gets_one_error(detr, tmp_path, change, message):
    folder = shutil.copytree(detr, tmp_path / "m")
    (folder / "own.py").write_text("open('ran', 'w')")
    save_json(folder / "config.json", json.loads((detr / "config.json").read_text()) | change)
    with pytest.raises(GloamError, match=message):
        gloam.load("hf:m")
    assert not (tmp_path / "ran").exists()


class _MakesAFile:
    def __reduce__(self):
        return open, ("ran", "w")


def test_a_pickle_gives_its_tensors_and_runs_nothing(detr, tmp_path):
    folder = shutil.copytree(detr, tmp_path / "m", ignore=shutil.ignore_patterns("*.safetensors"))
    weights = load_file(detr / "model.safetensors")
    torch.save(weights, folder / "pytorch_model.bin")
    assert gloam.load("hf:m").digest() == gloam.load(detr).digest()
    torch.save(weights | {"extra": _MakesAFile()}, folder / "pytorch_model.bin")
    with pytest.raises(GloamError, match="Cannot load"):
        gloam.load("hf:m")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["hf:", "hf:a/b/c", "hf:./absent"])
def test_a_name_that_is_no_repository_is_explained(name):
    with pytest.raises(GloamError, match="neither a folder nor a repository"):
        gloam.load(name)


def test_the_weights_are_fetched_only_for_a_detector_and_never_with_code(detr, tmp_path, monkeypatch):
    def download(repository, allow_patterns):
        for file in (
            file for pattern in allow_patterns for file in (tmp_path / "hub" / repository).glob(pattern)
        ):
            shutil.copy(file, save_json(tmp_path / "fetched" / repository / file.name, None))
        return tmp_path / "fetched" / repository

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    for name in ("detr", "vit"):
        (shutil.copytree(detr, tmp_path / "hub/owner" / name) / "own.py").touch()
    save_json(tmp_path / "hub/owner/vit/config.json", {"model_type": "vit"})
    assert gloam.load("hf:owner/detr").classes == ("cat", "dog")
    with pytest.raises(GloamError, match="not an object detector"):
        gloam.load("hf:owner/vit")
    others = [file for file in (tmp_path / "fetched").rglob("*.*") if file.suffix != ".json"]
    assert others == [tmp_path / "fetched/owner/detr/model.safetensors"]
