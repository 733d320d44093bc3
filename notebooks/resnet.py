"""ResNet-18 (He et al., 2015) in Equinox, and its weights from timm."""

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr


class ConvNorm(eqx.Module):
    conv: eqx.nn.Conv2d
    norm: eqx.nn.BatchNorm

    def __init__(self, inputs, outputs, side, stride, key):
        conv = eqx.nn.Conv2d(
            inputs, outputs, side, stride, side // 2, use_bias=False, key=key
        )
        weight = (
            jr.normal(key, conv.weight.shape) * (2 / (outputs * side * side)) ** 0.5
        )
        self.conv = eqx.tree_at(lambda conv: conv.weight, conv, weight)
        self.norm = eqx.nn.BatchNorm(outputs, "batch", momentum=0.9, mode="batch")

    def __call__(self, x, state):
        return self.norm(self.conv(x), state)


class Block(eqx.Module):
    first: ConvNorm
    second: ConvNorm
    shortcut: ConvNorm | None

    def __init__(self, inputs, outputs, key):
        keys, stride = jr.split(key, 3), outputs // inputs
        self.first = ConvNorm(inputs, outputs, 3, stride, keys[0])
        self.second = ConvNorm(outputs, outputs, 3, 1, keys[1])
        self.shortcut = ConvNorm(inputs, outputs, 1, 2, keys[2]) if stride > 1 else None

    def __call__(self, x, state):
        y, state = self.first(x, state)
        y, state = self.second(jax.nn.relu(y), state)
        if self.shortcut is not None:
            x, state = self.shortcut(x, state)
        return jax.nn.relu(x + y), state


class ResNet18(eqx.Module):
    stem: ConvNorm
    blocks: list[Block]
    head: eqx.nn.Linear

    def __init__(self, classes, width=64, *, key):
        keys = jr.split(key, 10)
        widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
        self.stem = ConvNorm(3, width, 7, 2, keys[8])
        self.blocks = [Block(widths[n], widths[n + 1], keys[n]) for n in range(8)]
        self.head = eqx.nn.Linear(widths[-1], classes, key=keys[9])

    def __call__(self, image, state):
        x, state = self.stem(image, state)
        x = eqx.nn.MaxPool2d(3, 2, 1)(jax.nn.relu(x))
        for block in self.blocks:
            x, state = block(x, state)
        return self.head(x.mean(axis=(1, 2))), state


def forward(model, state, images):
    """The logits of a batch, whose statistics span all devices, and the new state."""
    return jax.vmap(model, (0, None), (0, None), axis_name="batch")(images, state)


def load_pretrained(model, state, name="timm/resnet18.a1_in1k"):
    """Take timm's weights. The head is kept unless it has ImageNet's 1,000 classes."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    saved = load_file(hf_hub_download(name, "model.safetensors"))

    def layers(model):
        yield model.stem, "conv1", "bn1"
        for n, block in enumerate(model.blocks):
            prefix = f"layer{n // 2 + 1}.{n % 2}."
            yield block.first, prefix + "conv1", prefix + "bn1"
            yield block.second, prefix + "conv2", prefix + "bn2"
            if block.shortcut is not None:
                yield block.shortcut, prefix + "downsample.0", prefix + "downsample.1"

    def weights(model):
        found = {}
        for layer, conv, norm in layers(model):
            found[f"{conv}.weight"] = layer.conv.weight
            found |= {
                f"{norm}.weight": layer.norm.weight,
                f"{norm}.bias": layer.norm.bias,
            }
        if model.head.out_features == 1000:
            found |= {"fc.weight": model.head.weight, "fc.bias": model.head.bias}
        return found

    for layer, _, norm in layers(model):
        moments = tuple(
            jnp.asarray(saved[f"{norm}.running_{m}"]) for m in ("mean", "var")
        )
        state = state.set(layer.norm.batch_state_index, moments)
        warmed_up = state.get(layer.norm.batch_counter) + 10_000
        state = state.set(layer.norm.batch_counter, warmed_up)
    values = [jnp.asarray(saved[key]) for key in weights(model)]
    return eqx.tree_at(
        lambda model: list(weights(model).values()), model, values
    ), state
