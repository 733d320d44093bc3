# %% [markdown]
# # A CNN on MNIST
#
# We train a small convolutional network, with augmentation, on data that fits on the
# device. It runs offline, on 5,000 of MNIST's digits (LeCun, Cortes and Burges). To
# train on a whole dataset, see [the end](#More-data).

# %%
DATA = None  # a folder of IDX files
EPOCHS = 10
BATCH_SIZE = 64
LEARNING_RATE = 5e-3
SEED = 0

# %%
import tempfile
import time

import command_line
import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
import matplotlib.pyplot as plt
import numpy as np
import optax
import sample_data

import eqloader as eql
from eqloader import formats, transforms

command_line.for_mnist(globals())  # in a script, `--epochs 5` sets EPOCHS
split_key, mlp_key, cnn_key, key = jr.split(jr.key(SEED), 4)

# %% [markdown]
# ## The data
#
# A dict of arrays is a dataset, and `split` holds part of it out. Downloaded files are
# first packed into a store. `show` draws either.

# %%
if DATA is None:
    digits = sample_data.digits()  # {"image": (5000, 28, 28), "label": (5000,)}
    train, test = eql.split(digits, [0.8, 0.2], key=split_key, stratify="label")
else:
    scratch = tempfile.TemporaryDirectory()
    train = formats.pack(DATA, f"{scratch.name}/train", split="train")
    test = formats.pack(DATA, f"{scratch.name}/test", split="test")
classes = int(train["label"].max()) + 1
side = len(train[0]["image"])
print(f"{len(train):,} images to train on, and {len(test):,} held out")

eql.show(train)

# %% [markdown]
# ## The loaders
#
# `ArrayDataloader` keeps the data on the device. Its `transform` is written for one
# sample, as an Equinox model is, and each sample gets a key of its own.
#
# A batch depends only on the key and the step, so we can ask for any of them.

# %%
normalize = transforms.Normalize(mean=0.2, std=0.3)  # roughly those of such images
prepare = eqx.nn.Sequential([normalize, transforms.ChannelsFirst()])
augment = eqx.nn.Sequential([transforms.RandomCrop(side, padding=1), prepare])
loader = eql.ArrayDataloader(train, BATCH_SIZE, transform=augment)
test_loader = eql.ArrayDataloader(test, 4 * BATCH_SIZE, transform=prepare)

eql.show(loader.batch(key, step=0), layout="CHW")

# %% [markdown]
# ## The model


# %%
class CNN(eqx.Module):
    first: eqx.nn.Conv2d
    second: eqx.nn.Conv2d
    head: eqx.nn.MLP

    def __init__(self, key):
        keys = jr.split(key, 3)
        features = 48 * ((side + 3) // 4) ** 2
        self.first = eqx.nn.Conv2d(1, 24, 5, stride=2, padding=2, key=keys[0])
        self.second = eqx.nn.Conv2d(24, 48, 3, stride=2, padding=1, key=keys[1])
        self.head = eqx.nn.MLP(features, classes, 128, depth=1, key=keys[2])

    def __call__(self, image):
        x = jax.nn.relu(self.first(image))
        x = jax.nn.relu(self.second(x))
        return self.head(x.ravel())


# %% [markdown]
# ## Training
#
# An epoch's last batch is padded to the same shape as the others, so the step compiles
# once. `batch.mean` leaves the padded rows out of the loss.

# %%
cross_entropy = optax.softmax_cross_entropy_with_integer_labels
schedule = optax.cosine_onecycle_schedule(EPOCHS * len(loader), LEARNING_RATE)
optimiser = optax.adamw(schedule, weight_decay=0.05)


def loss_of(model, batch):
    logits = jax.vmap(model)(batch.data["image"])
    return batch.mean(cross_entropy(logits, batch.data["label"]))


@eqx.filter_jit
def train_step(model, state, batch):
    loss, gradient = eqx.filter_value_and_grad(loss_of)(model, batch)
    updates, state = optimiser.update(gradient, state, eqx.filter(model, eqx.is_array))
    return eqx.apply_updates(model, updates), state, loss


# %% [markdown]
# To evaluate, `scan` runs a whole epoch in one jitted call. Without a key it keeps the
# order, and `batch.sum` counts every image exactly once.


# %%
def test_step(model, batch):
    guesses = jax.vmap(model)(batch.data["image"]).argmax(axis=1)
    return model, (batch.sum(guesses == batch.data["label"]), guesses)


model = CNN(cnn_key)
state = optimiser.init(eqx.filter(model, eqx.is_array))
losses = []
accuracies = []
for epoch in range(EPOCHS):
    started = time.perf_counter()
    for batch in loader(key, epoch):
        model, state, loss = train_step(model, state, batch)
        losses.append(loss)

    _, (correct, guesses) = test_loader.scan(test_step, model)
    accuracies.append(int(correct.sum()) / len(test))
    print(
        f"epoch {epoch + 1:2}/{EPOCHS}  loss {np.mean(losses[-len(loader) :]):.3f}  "
        f"held out {accuracies[-1]:.1%}  {time.perf_counter() - started:.1f} s"
    )
print(f"CNN: {accuracies[-1]:.1%} right")

# %% [markdown]
# `scan` can train too. We use a loop here because, on the CPU, XLA is slow at the
# gradient of a convolution inside any `scan`.
#
# ## The curves, and the mistakes

# %%
_, (left, right) = plt.subplots(1, 2, figsize=(9, 2.8), layout="constrained")
left.semilogy(losses, linewidth=0.7)
left.set(xlabel="step", ylabel="training loss")
right.plot(range(1, EPOCHS + 1), accuracies, marker="o")
_ = right.set(xlabel="epoch", ylabel="held-out accuracy")

# %%
guesses = np.ravel(guesses)[: len(test)]
truths = test["label"]
wrong = np.flatnonzero(guesses != truths)
captions = [f"{truths[i]}, taken for {guesses[i]}" for i in wrong]
eql.show({"image": test["image"][wrong], "label": captions})

# %% [markdown]
# ## With nothing but indices
#
# If you would rather index your own arrays, `IdxDataloader` gives an epoch's indices as
# one array, inside `jit`. `padding` is True on the slots that fill its last row. Here a
# whole epoch of an MLP is one compiled call.


# %%
@eqx.filter_jit
def train_mlp(mlp, xs, ys, epoch):
    weights, rest = eqx.partition(mlp, eqx.is_array)

    def loss(weights, indices, padding):
        logits = jax.vmap(eqx.combine(weights, rest))(xs[indices])
        return jnp.mean(cross_entropy(logits, ys[indices]), where=~padding)

    def step(weights, row):
        gradient = jax.grad(loss)(weights, *row)
        return jax.tree.map(lambda w, g: w - 0.2 * g, weights, gradient), None

    indices, padding = eql.IdxDataloader(len(xs), BATCH_SIZE)(key, epoch)
    weights, _ = jax.lax.scan(step, weights, (indices, padding))
    return eqx.combine(weights, rest)


def flat(data):
    return data["image"].reshape(len(data), -1) / np.float32(255), data["label"]


mlp = eqx.nn.MLP(side * side, classes, 128, depth=1, key=mlp_key)
for epoch in jnp.arange(5):
    mlp = train_mlp(mlp, *flat(train), epoch)
xs, ys = flat(test)
print(f"MLP: {(jax.vmap(mlp)(xs).argmax(axis=1) == ys).mean():.1%} right")

# %% [markdown]
# ## More data
#
# Set `DATA` to a folder of IDX files, or run `python notebooks/mnist.py --data DIR`.
# MNIST is at <https://github.com/cvdfoundation/mnist>. Fashion-MNIST is at
# <https://github.com/zalandoresearch/fashion-mnist>, and Debian's
# `dataset-fashion-mnist` puts it in `/usr/share/datasets/fashion-mnist`.
