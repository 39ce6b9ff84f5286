"""A real embedding model of 23 MB, which is downloaded once."""

import pytest

from ctxwire.integrations.fastembed import FastEmbedder
from tests.support.certificates import trust_all_roots


def small_embedder():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        trust_all_roots(patch)
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        # fastembed takes each name once in a process.
        if all(model["model"] != "small" for model in TextEmbedding.list_supported_models()):
            source, file = ModelSource(hf="Xenova/all-MiniLM-L6-v2"), "onnx/model_quantized.onnx"
            TextEmbedding.add_custom_model("small", PoolingType.MEAN, True, source, dim=384, model_file=file)
        return FastEmbedder("small", threads=1)
