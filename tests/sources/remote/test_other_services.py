"""The drivers for GCS and the Hugging Face Hub, against small servers of their APIs."""

import json

import numpy as np
import pytest
from helpers import run_python

import eqloader as eql


@pytest.mark.filterwarnings("ignore")  # Google's libraries warn of their versions
def test_a_refusal_by_gcs_is_not_retried(web):
    refused = []

    def refuse(handler):
        refused.append(handler.path)
        handler.reply(403, json.dumps({"error": {"message": "Not yours"}}).encode())
        return True

    web.intercept = refuse
    options = {"endpoint_url": web.url, "token": "anon", "project": "none"}
    with pytest.raises(PermissionError, match="Not yours"):
        eql.open_store("gs://bucket/store", storage_options=options)
    assert len([path for path in refused if "manifest.json" in path]) == 1


@pytest.mark.slow
def test_the_hub_sends_only_what_is_asked_for(web, tmp_path):
    files = "datasets/me/data/resolve/main"
    web.publish(np.arange(2**21).reshape(-1, 512), f"{files}/store")

    def api(handler):
        if not handler.path.startswith("/api/"):
            return False
        _, is_tree, rest = handler.path.partition("?")[0].partition("/tree/main")
        answer = {"id": "me/data", "sha": "0" * 40}
        if is_tree:
            folder = web.folder / files / rest.replace("%2F", "/").lstrip("/")
            answer = [
                {
                    "path": str(entry.relative_to(web.folder / files)),
                    "type": "directory" if entry.is_dir() else "file",
                    "size": entry.stat().st_size,
                    "oid": "0" * 40,
                }
                for entry in folder.iterdir()
            ]
        handler.reply(200, json.dumps(answer).encode())
        return True

    web.intercept = api
    code = """
        import eqloader as eql
        url = "hf://datasets/me/data/store"
        print(eql.open_store(url, storage_options={"token": False})[1000][0])
    """
    hub = {"HF_ENDPOINT": web.url, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
    assert run_python(code, **hub, HF_HUB_DISABLE_TELEMETRY="1").stdout == "512000\n"
    assert web.spans() == [(1000 * 4096, 1001 * 4096)]
