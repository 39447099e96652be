"""Asks libllama for token ids or logits. It runs as a process of its own, because llama.cpp aborts on a file
that it dislikes, and brings an OpenMP and an MKL that may not be PyTorch's.

Usage: python llama_cpp_probe.py LIBRARY MODEL [ADAPTER] < REQUEST, where REQUEST is {"texts": [...]} for
the ids of each, or {"ids": [...]} for the logits after each.
"""

import ctypes as c
import json
import sys
from typing import Any


def fields(*names: str) -> list[tuple[str, Any]]:
    """The first members of one of llama.h's structs, and room for the rest, which change between versions."""
    return [*((name, c.c_int32) for name in names), ("rest", c.c_uint64 * 64)]


class ModelParams(c.Structure):
    _fields_ = fields()


class ContextParams(c.Structure):
    _fields_ = fields("n_ctx", "n_batch", "n_ubatch")


class Batch(c.Structure):
    _fields_ = (
        ("n_tokens", c.c_int32),
        *((name, c.c_void_p) for name in ("token", "embd", "pos", "n_seq_id", "seq_id", "logits")),
    )


class Model:
    def __init__(self, library: str, path: str) -> None:
        self.library = c.CDLL(library)
        self.call(None, "backend_init")
        self.model = self.make(
            "model_load_from_file", path.encode(), self.call(ModelParams, "model_default_params")
        )
        self.vocabulary = self.make("model_get_vocab", self.model)

    def call(self, result: Any, name: str, *arguments: Any) -> Any:
        function = getattr(self.library, "llama_" + name)
        function.restype = result
        return function(*arguments)

    def make(self, name: str, *arguments: Any) -> c.c_void_p:
        return c.c_void_p(self.call(c.c_void_p, name, *arguments) or sys.exit(f"llama_{name} failed"))

    def encode(self, text: str) -> list[int]:
        data = text.encode()
        ids = (c.c_int32 * (3 * len(data) + 8))()
        return ids[
            : self.call(c.c_int32, "tokenize", self.vocabulary, data, len(data), ids, len(ids), True, True)
        ]

    def logits(self, ids: list[int], adapter: str | None = None) -> list[list[float]]:
        params = self.call(ContextParams, "context_default_params")
        params.n_ctx = params.n_batch = params.n_ubatch = len(ids)
        context = self.make("init_from_model", self.model, params)
        self.call(None, "set_n_threads", context, 1, 1)
        if adapter:
            lora = self.make("adapter_lora_init", self.model, adapter.encode())
            self.call(
                c.c_int32, "set_adapters_lora", context, c.byref(lora), c.c_size_t(1), c.byref(c.c_float(1))
            )
        tokens, wanted = (c.c_int32 * len(ids))(*ids), c.create_string_buffer(b"\1" * len(ids))
        batch = Batch(n_tokens=len(ids), token=c.addressof(tokens), logits=c.addressof(wanted))
        if self.call(c.c_int32, "decode", context, batch) != 0:
            sys.exit("llama_decode failed")
        size = self.call(c.c_int32, "vocab_n_tokens", self.vocabulary)
        return [
            self.call(c.POINTER(c.c_float), "get_logits_ith", context, row)[:size] for row in range(len(ids))
        ]


def main() -> None:
    model, request = Model(*sys.argv[1:3]), json.load(sys.stdin)
    if "texts" in request:
        json.dump([model.encode(text) for text in request["texts"]], sys.stdout)
    else:
        json.dump(model.logits(request["ids"], *sys.argv[3:]), sys.stdout)


if __name__ == "__main__":
    main()
