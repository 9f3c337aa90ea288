"""Sentence embeddings in numpy, which spares the trainer an install of PyTorch."""

# mypy: disable-error-code="import-not-found,import-untyped"

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from scipy.special import erf, softmax
from tokenizers import Tokenizer

BATCH = 256


class Encoder:
    def __init__(self, name: str) -> None:
        self.config = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
        self.weights = load_file(hf_hub_download(name, "model.safetensors"))
        self.tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
        self.tokenizer.no_padding()

    def embed(self, texts: Sequence[str]) -> Any:
        """Returns a unit vector for each text. Texts of one length go together, with no padding."""
        tokens = [self.tokenizer.encode(text).ids for text in texts]
        by_length = defaultdict(list)
        for at, ids in enumerate(tokens):
            by_length[len(ids)].append(at)
        vectors = np.zeros((len(texts), self.config["hidden_size"]), np.float32)
        for places in by_length.values():
            for start in range(0, len(places), BATCH):
                batch = places[start : start + BATCH]
                vectors[batch] = self._encode(np.array([tokens[at] for at in batch]))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def _dense(self, name: str, x: Any) -> Any:
        return x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def _norm(self, name: str, x: Any) -> Any:
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
        return x * self.weights[f"{name}.LayerNorm.weight"] + self.weights[f"{name}.LayerNorm.bias"]

    def _encode(self, ids: Any) -> Any:
        count, length = ids.shape
        x = self.weights["embeddings.word_embeddings.weight"][ids]
        x = x + self.weights["embeddings.position_embeddings.weight"][:length]
        x = x + self.weights["embeddings.token_type_embeddings.weight"][0]
        x = self._norm("embeddings", x.reshape(count * length, -1))
        for number in range(self.config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            query, key, value = (
                self._dense(f"{layer}.attention.self.{part}", x)
                .reshape(count, length, self.config["num_attention_heads"], -1)
                .swapaxes(1, 2)
                for part in ("query", "key", "value")
            )
            attention = softmax(query @ key.swapaxes(2, 3) / query.shape[-1] ** 0.5, axis=-1)
            mixed = (attention @ value).swapaxes(1, 2).reshape(x.shape)
            x = x + self._dense(f"{layer}.attention.output.dense", mixed)
            x = self._norm(f"{layer}.attention.output", x)
            inner = self._dense(f"{layer}.intermediate.dense", x)
            inner = inner * (1 + erf(inner / 2**0.5)) / 2
            x = self._norm(f"{layer}.output", x + self._dense(f"{layer}.output.dense", inner))
        return x.reshape(count, length, -1).mean(1)
