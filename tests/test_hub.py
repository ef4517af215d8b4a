import hashlib
import selectors
import socket

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save

from gloam import GloamError
from gloam.support.hub import Published, hub_client, load_pretrained

SOUND = save({"weight": torch.ones(3)})
PINNED = Published("a/b", "c" * 40, hashlib.sha256(SOUND).hexdigest())
FLIPPED = SOUND[:-1] + b"0"


@pytest.mark.parametrize(
    ("published", "arrivals"),
    [
        (PINNED, [SOUND]),
        (PINNED, [FLIPPED, SOUND]),
        (PINNED, [FLIPPED, FLIPPED]),
        (Published("a/b"), [SOUND[:-4], SOUND]),
    ],
)
def test_a_damaged_download_is_fetched_again_once(published, arrivals, tmp_path, monkeypatch):
    requests, loaded = [], {}

    def download(repository, name, revision, force_download):
        (tmp_path / name).write_bytes(arrivals[len(requests)])
        requests.append((revision, force_download))
        return tmp_path / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    if arrivals[-1] == SOUND:
        load_pretrained(published, loaded.update)
        assert loaded["weight"].tolist() == [1, 1, 1]
    else:
        with pytest.raises(GloamError, match=r"damaged twice.*GLOAM_PRETRAINED"):
            load_pretrained(published, loaded.update)
    assert requests == [(published.commit, again) for again in (False, True)[: len(arrivals)]]


@pytest.mark.parametrize("setting", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_an_endless_timeout_becomes_one_that_a_socket_can_wait_for(setting, monkeypatch):
    monkeypatch.setattr(constants, setting, 2**31)
    hub_client()
    ours, theirs = socket.socketpair()
    with ours, theirs, selectors.DefaultSelector() as selector:
        selector.register(ours, selectors.EVENT_WRITE)
        assert selector.select(getattr(constants, setting))
