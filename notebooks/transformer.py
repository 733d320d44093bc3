"""A small transformer whose attention stays inside each segment of a packed row."""

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
import optax


class Block(eqx.Module):
    attention: eqx.nn.MultiheadAttention
    mlp: eqx.nn.MLP
    attention_norm: eqx.nn.RMSNorm
    mlp_norm: eqx.nn.RMSNorm

    def __init__(self, width, *, key):
        attention_key, mlp_key = jr.split(key)
        self.attention = eqx.nn.MultiheadAttention(2, width, key=attention_key)
        self.mlp = eqx.nn.MLP(width, width, 4 * width, 1, key=mlp_key)
        self.attention_norm = eqx.nn.RMSNorm(width)
        self.mlp_norm = eqx.nn.RMSNorm(width)

    def __call__(self, x, may_see):
        normed = jax.vmap(self.attention_norm)(x)
        x = x + self.attention(normed, normed, normed, may_see)
        return x + jax.vmap(self.mlp)(jax.vmap(self.mlp_norm)(x))


class Transformer(eqx.Module):
    of_token: eqx.nn.Embedding
    of_position: eqx.nn.Embedding
    blocks: list[Block]
    norm: eqx.nn.RMSNorm
    head: eqx.nn.Linear

    def __init__(self, vocabulary, length, width=64, depth=2, *, key):
        token_key, position_key, head_key, *block_keys = jr.split(key, 3 + depth)
        self.of_token = small_embedding(vocabulary, width, token_key)
        self.of_position = small_embedding(length, width, position_key)
        self.blocks = [Block(width, key=own) for own in block_keys]
        self.norm = eqx.nn.RMSNorm(width)
        self.head = eqx.nn.Linear(width, vocabulary, key=head_key)

    def __call__(self, row):
        """The logits of the token after each of a row's."""
        x = jax.vmap(self.of_token)(row["tokens"])
        x = x + jax.vmap(self.of_position)(row["positions"])
        may_see = attention_mask(row["segment_ids"])
        for block in self.blocks:
            x = block(x, may_see)
        return jax.vmap(self.head)(jax.vmap(self.norm)(x))


def small_embedding(count, width, key):
    return eqx.nn.Embedding(weight=0.1 * jr.normal(key, (count, width)))


def attention_mask(segment_ids):
    """A token sees itself, and the earlier ones of its own segment."""
    same_segment = segment_ids[:, None] == segment_ids[None, :]
    return jnp.tril(same_segment)


def token_losses(model, row):
    """The loss of each of a row's predictions."""
    targets = row["targets"].astype(jnp.int32)
    return optax.softmax_cross_entropy_with_integer_labels(model(row), targets)
