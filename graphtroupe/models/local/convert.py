"""Turn a folder of Llama or SmolLM3 safetensors into one quantised GGUF file, without PyTorch."""

import json
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

_SMALL_MODEL = 1_000_000_000  # Parameters. Below this, four bits cost too much sense.
_ROWS_AT_ONCE = 2048  # Keeps the quantiser's temporary arrays small.
_DTYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "smollm3": gguf.MODEL_ARCH.SMOLLM3}
_LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp's name for each way of splitting text into words. A wrong one loads without complaint, and
# quietly spoils every prompt.
_PRE_TOKENIZERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_LLAMA3_WORDS, "ByteLevel"): "llama-bpe",
}


@dataclass(frozen=True)
class _Tensor:
    name: str
    values: NDArray[Any]
    """Mapped from disk. bfloat16, which numpy lacks, is held as uint16."""


def convert(folder: Path, target: Path, report: Callable[[int, int], None]) -> None:
    """Write `target`, calling `report(done, total)` per tensor. Raises `ValueError` for other models."""
    config = read_config(folder)
    tensors = [tensor for file in sorted(folder.glob("*.safetensors")) for tensor in _read_tensors(file)]
    if not tensors:
        raise ValueError("it holds no safetensors weights")
    small = sum(tensor.values.size for tensor in tensors) < _SMALL_MODEL
    names = gguf.get_tensor_name_map(_ARCHITECTURES[config["model_type"]], config["num_hidden_layers"])

    writer = gguf.GGUFWriter(target, config["model_type"])
    try:
        _add_shape(writer, config)
        _add_tokenizer(writer, folder, config["vocab_size"])
        kinds = []
        for tensor in tensors:
            name = names.get_name(tensor.name, try_suffixes=(".weight", ".bias"))
            if name is None:
                raise ValueError(f"the tensor {tensor.name} is not part of a Llama model")
            kinds.append(kind := _quantisation(name, tensor.values.shape, small))
            shape = gguf.quant_shape_to_byte_shape(tensor.values.shape, kind)
            writer.add_tensor_info(name, shape, np.dtype(np.uint8), int(np.prod(shape)), kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for done, (tensor, kind) in enumerate(zip(tensors, kinds, strict=True), 1):
            writer.write_tensor_data(_quantise(_in_rotary_order(tensor, config), kind))
            report(done, len(tensors))
    finally:
        writer.close()


def read_config(folder: Path) -> dict[str, Any]:
    """Raises `ValueError` for a model that cannot be converted."""
    config = _read_json(folder / "config.json")
    if not isinstance(config, dict) or config.get("model_type") not in list(_ARCHITECTURES):
        raise ValueError("only Llama-architecture and SmolLM3 safetensors can be converted")
    # llama.cpp leaves the position encoding out of every fourth layer of a SmolLM3, whatever the file says.
    if any(bool(used) != bool(layer % 4) for layer, used in enumerate(config.get("no_rope_layers") or (), 1)):
        raise ValueError("its layers without position encoding are not those of SmolLM3")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if rope.get("rope_type", rope.get("type", "default")) != "default":
        raise ValueError("its scaled position encoding cannot be converted")
    return config


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _read_tensors(path: Path) -> list[_Tensor]:
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8).ljust(8, b"\xff"))
        if length > path.stat().st_size:
            raise ValueError(f"{path.name} is not a safetensors file")
        header = json.loads(file.read(length))
    tensors = []
    for name, info in header.items():
        if name == "__metadata__" or name.endswith("rotary_emb.inv_freq"):
            continue
        if info["dtype"] not in _DTYPES:
            raise ValueError(f"{info['dtype']} weights cannot be converted")
        start, end = (8 + length + offset for offset in info["data_offsets"])
        if end > path.stat().st_size:
            raise ValueError(f"{path.name} is cut short")
        values = np.memmap(path, np.dtype(_DTYPES[info["dtype"]]), "r", start, tuple(info["shape"]))
        tensors.append(_Tensor(name, values))
    return tensors


def _quantisation(name: str, shape: tuple[int, ...], small: bool) -> Any:
    kinds = gguf.GGMLQuantizationType
    if len(shape) == 1 or shape[-1] % 32:
        return kinds.F32
    # Q4_0 has llama.cpp's fastest CPU kernels. The vocabulary and attention values suffer most from it.
    delicate = name.startswith(("token_embd", "output.")) or "attn_v" in name
    return kinds.Q8_0 if small or delicate else kinds.Q4_0


def _in_rotary_order(tensor: _Tensor, config: dict[str, Any]) -> NDArray[Any]:
    """Transformers keeps each head's rotary pairs in two halves; llama.cpp interleaves them."""
    values, heads = tensor.values, config["num_attention_heads"]
    if ".k_proj." in tensor.name:
        heads = config.get("num_key_value_heads", heads)
    elif ".q_proj." not in tensor.name:
        return values
    return values.reshape(heads, 2, -1, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


def _quantise(values: NDArray[Any], kind: Any) -> NDArray[np.uint8]:
    parts = []
    for start in range(0, len(values), _ROWS_AT_ONCE):
        rows = np.asarray(values[start : start + _ROWS_AT_ONCE])
        if rows.dtype == np.uint16:
            rows = (rows.astype(np.uint32) << 16).view(np.float32)
        parts.append(gguf.quantize(rows.astype(np.float32, copy=False), kind).view(np.uint8))
    return np.concatenate(parts)


def _add_shape(writer: Any, config: dict[str, Any]) -> None:
    heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads", heads))
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    rope = config.get("rope_parameters") or config
    writer.add_rope_freq_base(float(rope.get("rope_theta", 10000)))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)


def _add_tokenizer(writer: Any, folder: Path, size: int) -> None:
    tokenizer = _read_json(folder / "tokenizer.json")
    splitter = tokenizer.get("pre_tokenizer") or {}
    steps = splitter.get("pretokenizers", [splitter])
    name = _PRE_TOKENIZERS.get(
        tuple(step.get("pattern", {}).get("Regex", step.get("type")) for step in steps)
    )
    if tokenizer["model"].get("type") != "BPE" or name is None:
        raise ValueError("its tokenizer is not a byte-level BPE like SmolLM2's or SmolLM3's")
    tokens = [f"[PAD{index}]" for index in range(size)]
    kinds = [gguf.TokenType.UNUSED] * size
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index], kinds[index] = text, gguf.TokenType.NORMAL
    for added in tokenizer.get("added_tokens", []):
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=size)
    special.add_special_token.setdefault("bos", False)  # Or "llama-bpe" would open every prompt with one.
    special.add_to_gguf(writer, quiet=True)
