"""ListOps and train_lra's model, written again for one unpadded sequence at a time."""

import math
import statistics

import torch
from torch.nn import functional

OPERATORS = {
    "[MIN": min,
    "[MAX": max,
    "[MED": lambda values: math.floor(statistics.median(values)),
    "[SM": lambda values: sum(values) % 10,
}
VOCABULARY = [*"0123456789", *OPERATORS, "]"]


def value_of(words):
    stack = [[]]
    for word in words:
        if word in OPERATORS:
            stack.append([OPERATORS[word]])
            assert len(stack) <= 10
        elif word == "]":
            operator, *arguments = stack.pop()
            assert 2 <= len(arguments) <= 10
            stack[-1].append(operator(arguments))
        else:
            stack[-1].append(int(word))
    ((value,),) = stack
    return value


def attend(queries, keys):
    return (queries @ keys.T / math.sqrt(keys.shape[1])).softmax(1)


def stretch_means(rows, count):
    return functional.adaptive_avg_pool1d(rows.T, count).T


def iterated_inverse(a):
    """Equation 14 of the Nyströmformer paper, expanded."""
    z = a.T / (torch.linalg.matrix_norm(a, 1) * torch.linalg.matrix_norm(a, math.inf))
    for _ in range(6):
        p = a @ z
        z = (13 * z - 15 * z @ p + 7 * z @ p @ p - z @ p @ p @ p) / 4
    return z


def one_head(queries, keys, values, landmarks):
    if landmarks is None:
        return attend(queries, keys) @ values
    query_means, key_means = stretch_means(queries, landmarks), stretch_means(keys, landmarks)
    inverse = iterated_inverse(attend(query_means, key_means))
    return attend(queries, key_means) @ inverse @ attend(query_means, keys) @ values


def scores(weights, tokens, landmarks):
    """For a model of one layer."""

    def linear(name, x):
        return functional.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    def norm(name, x):
        weight = weights[f"{name}.weight"]
        return functional.layer_norm(x, weight.shape, weight, weights[f"{name}.bias"])

    x = weights["words.weight"][tokens] + weights["places.weight"][: len(tokens)]
    parts = linear("layers.0.qkv", norm("layers.0.attention_norm", x)).chunk(6, 1)
    heads = [one_head(*parts[head::2], landmarks) for head in (0, 1)]
    x = x + linear("layers.0.mix", torch.cat(heads, 1))
    inner = functional.gelu(linear("layers.0.up", norm("layers.0.mlp_norm", x)))
    x = x + linear("layers.0.down", inner)
    return linear("classes", linear("hidden", norm("norm", x).mean(0)).relu())
