"""Turns a text into a vector, with a small English model that runs on the CPU."""

import functools
from typing import Any

import numpy
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import hf_hub_download
from tokenizers import CompiledTokenizer, Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"
DIMENSIONS = 384
MAX_TOKENS = 256


@functools.cache
def _model() -> tuple[CompiledTokenizer, Any]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    return tokenizer, onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))


def readable_share(text: str) -> float:
    """The share of a text's letters that are Latin. The model finds all other scripts alike."""
    letters = [character for character in text if character.isalpha()]
    return sum(letter.isascii() for letter in letters) / max(1, len(letters))


def embed(text: str) -> list[float]:
    """Returns the mean of the tokens' vectors."""
    tokenizer, session = _model()
    tokens = tokenizer.encode(text, padding=None, truncation=Truncation(MAX_TOKENS))
    ids = numpy.array([tokens.ids], dtype=numpy.int64)
    inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": 0 * ids}
    return [float(number) for number in session.run(None, inputs)[0][0].mean(axis=0)]
