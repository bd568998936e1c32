"""What the words in a tensor's path say of it."""

import re

from optevo.dsl.tensors import Tensor

VECTOR_WORDS = "bias|biases|scale|gain|gamma|beta|offset|norm|layernorm|rmsnorm|ln|bn"
TABLE_WORDS = "embs?|embeds?|embeddings?|wte|wpe|table|lookup|tok|tokens?|vocab"
POSITION_WORDS = "pos|posemb|posembed|positions?|positional|wpe"
HEAD_WORDS = "head|classifier|logits?|readout|unembed|unembedding"
QKV_WORDS = "w?[qkv]|query|key|value"
OUT_WORDS = "w?o|w?out|output"
DENSE_WORDS = "dense|linear|lin|fc|mlp|ffn?|up|down|gate"
CONVOLUTION_WORDS = "(de)?conv|convolution|filters?"
STACK_WORDS = "scan|scanned|stack|stacked|layers|blocks|experts?|vmap|ensemble"


def says(text: str, words: str) -> bool:
    """Whether one of `words` is in `text`, which capitals, digits and punctuation divide."""
    found = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)
    return any(re.fullmatch(words, word.lower()) for word in found)


def parent_of(path: str) -> str:
    return path.rpartition(".")[0]


def layer_of(leaf: Tensor) -> str:
    """The path without a last part that says only that this is a layer's weight."""
    return re.sub(r"\.(kernel|weights?|w)$", "", leaf.name)


def label_of(leaf: Tensor) -> str:
    """The last part of the layer's path that is more than an index."""
    return next((part for part in layer_of(leaf).split(".")[::-1] if not part.isdigit()), "")
