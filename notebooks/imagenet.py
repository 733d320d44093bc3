# %% [markdown]
# # A ResNet-18 on JPEG files
#
# We decode and augment JPEGs with DALI, train on every device, and resume exactly from
# a checkpoint. It runs offline and small: a narrow ResNet-18 learns which of six
# photographs a patch was cut from. For ImageNet itself, see [the end](#ImageNet).

# %%
DATA = None  # class folders, or `train` and `val` folders of them
VAL_LABELS = None  # a table of labels, if the `val` folder is flat
RUN = None  # where stores, logs and checkpoints go
PRETRAINED = False  # whether to fine-tune timm's weights
SIZE = None  # 32 for the patches, and otherwise 224
BATCH_SIZE = None  # 64 for the patches, and otherwise 256
EPOCHS = None  # 90 from scratch on DATA, and otherwise 6
SEED = 0

# %%
import tempfile
from pathlib import Path

import command_line
import equinox as eqx
import imagenet_stores
import jax
import jax.numpy as jnp
import jax.random as jr
import optax
from jax.experimental import multihost_utils
from resnet import ResNet18, forward, load_pretrained
from tensorboardX import SummaryWriter

import eqloader as eql
from eqloader import images

command_line.for_imagenet(globals())  # in a script, `--epochs 5` sets EPOCHS
split_key, model_key, key = jr.split(jr.key(SEED), 3)

# %% [markdown]
# ## The data
#
# `formats.pack` checks every image once, and puts the files into a memory-mapped store.
# `imagenet_stores.py`, beside this notebook, calls it for each split.

# %%
scratch = tempfile.TemporaryDirectory()
run = Path(RUN or imagenet_stores.run_for(DATA) or scratch.name)
train, val = imagenet_stores.train_and_val(DATA, run, VAL_LABELS, split_key)
print(f"{len(train):,} images to train on, and {len(val):,} to validate")

eql.show(train)

# %% [markdown]
# ## The loaders
#
# `Decode` turns the files into augmented pixels, on the GPU if there is one. `sharding`
# splits each batch over the devices.

# %%
full_size = bool(DATA or PRETRAINED)
size = SIZE or (224 if full_size else 32)
batch_size = BATCH_SIZE or (256 if DATA else 64)

mesh = jax.sharding.Mesh(jax.devices(), "data")
by_rows = jax.NamedSharding(mesh, jax.P("data"))
everywhere = jax.NamedSharding(mesh, jax.P())

prepare = [
    images.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    images.ChannelsFirst(),
]
augment = images.Decode(images.RandomResizedCrop(size), images.RandomFlip(), *prepare)
centre = images.Decode(images.CenterCrop(size, resize=size * 8 // 7), *prepare)
loader = eql.Dataloader(train, batch_size, decode=augment, sharding=by_rows)
val_loader = eql.Dataloader(val, batch_size, decode=centre, sharding=by_rows)

example = jax.device_put(loader.batch(key, step=0), everywhere)
eql.show(example, classes=train.classes, layout="CHW")

# %% [markdown]
# ## The model and the optimiser
#
# The ResNet is in `resnet.py`, and is made of Equinox's `Conv2d` and `BatchNorm`. The
# recipe is that of Goyal et al. (2017): SGD with momentum, a rate of 0.1 for each 256
# images after a warm-up, and weight decay on the weight matrices only. We lower the
# rate along a cosine.

# %%
epochs = EPOCHS or (90 if DATA and not PRETRAINED else 6)
steps = epochs * len(loader)
rate = (0.01 if PRETRAINED else 0.1) * batch_size / 256
schedule = optax.warmup_cosine_decay_schedule(0, rate, steps * 5 // 90, steps)


def matrices_of(model):
    return jax.tree.map(lambda weight: weight.ndim > 1, model)


optimiser = optax.chain(
    optax.add_decayed_weights(1e-4, matrices_of),
    optax.sgd(schedule, momentum=0.9, nesterov=True),
)


@eqx.filter_jit
def initialise():
    width = 64 if full_size else 16
    make = eqx.nn.make_with_state(ResNet18)
    model, state = make(len(train.classes), width, key=model_key)
    return model, state, optimiser.init(eqx.filter(model, eqx.is_array))


# %% [markdown]
# ## The steps
#
# The weights are on every device and the batch is split, so `jit` sums the gradients
# and BatchNorm's statistics over the devices. `batch.mean` and `batch.sum` leave out
# the rows that pad an epoch's last batch.


# %%
def loss_of(model, state, batch):
    logits, state = forward(model, state, batch.data["image"])
    labels = batch.data["label"]
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return batch.mean(losses), state


@eqx.filter_jit(donate="all")
def train_step(model, state, momentum, batch):
    with_gradient = eqx.filter_value_and_grad(loss_of, has_aux=True)
    (loss, state), gradient = with_gradient(model, state, batch)
    weights = eqx.filter(model, eqx.is_array)
    updates, momentum = optimiser.update(gradient, momentum, weights)
    model = eqx.apply_updates(model, updates)
    return eqx.filter_shard((model, state, momentum, loss), everywhere)


@eqx.filter_jit
def count_right(model, state, batch):
    logits, _ = forward(eqx.nn.inference_mode(model), state, batch.data["image"])
    return batch.sum(logits.argmax(axis=1) == batch.data["label"])


def validate(model, state):
    right = sum(int(count_right(model, state, batch)) for batch in val_loader())
    return right / len(val)


# %% [markdown]
# ## Checkpoints
#
# The loader has no state to save. The step says where the data goes on.

# %%
checkpoint = run / "checkpoint.eqx"
is_leader = jax.process_index() == 0


def save(model, state, momentum, step):
    unfinished = run / "next.eqx"
    eqx.tree_serialise_leaves(unfinished, (model, state, momentum, jnp.int32(step)))
    unfinished.replace(checkpoint)


def restore():
    model, state, momentum = initialise()
    step = jnp.int32(0)
    if checkpoint.exists():
        like = (model, state, momentum, step)
        model, state, momentum, step = eqx.tree_deserialise_leaves(checkpoint, like)
        print(f"Resuming from step {step}")
    elif PRETRAINED:
        model, state = load_pretrained(model, state)
    on_host = jax.device_get((model, state, momentum))
    return *eqx.filter_shard(on_host, everywhere), int(step)


# %% [markdown]
# ## Train, stop and resume
#
# `stream` goes on from one epoch into the next, and its `stats()` tell whether the
# devices waited for data.


# %%
def report(writer, step, scalars):
    for name, value in scalars.items():
        writer.add_scalar(name, value, step)
    line = f"epoch {step / len(loader):4.1f}/{epochs}  loss {scalars['train/loss']:.3f}"
    if "val/accuracy" in scalars:
        line += f"  validation {scalars['val/accuracy']:.1%}"
    if is_leader:
        print(f"{line}  {scalars['loader/samples_per_second']:,.0f} samples/s")


def fit(until_epoch):
    model, state, momentum, start = restore()
    batches = loader.stream(
        key, start=start, stop=max(start, until_epoch * len(loader))
    )
    with SummaryWriter(str(run / "logs"), write_to_disk=is_leader) as writer:
        for step, batch in enumerate(batches, start=start + 1):
            model, state, momentum, loss = train_step(model, state, momentum, batch)

            within_epoch = step % len(loader)
            if within_epoch % 100 == 0:
                scalars = {"train/loss": float(loss), **batches.stats().scalars()}
                if within_epoch == 0:
                    scalars["val/accuracy"] = validate(model, state)
                report(writer, step, scalars)
            if within_epoch == 0 and is_leader:
                save(model, state, momentum, step)
    multihost_utils.sync_global_devices("saved")
    return model, state, batches.stats()


_ = fit(until_epoch=epochs // 2)

# %% [markdown]
# Suppose that the job was killed here. Starting it again gives the batches, with their
# augmentation, that the first run would have seen next.

# %%
model, state, stats = fit(until_epoch=epochs)
print(stats)
print(f"ResNet-18: {validate(model, state):.1%} of {len(val):,} right")

# %% [markdown]
# ## ImageNet
#
# ImageNet is at <https://image-net.org/download.php>. This notebook is also a script,
# with a flag for each setting but the seed:
#
# ```sh
# python notebooks/imagenet.py --data DIR --run runs/imagenet
# tensorboard --logdir runs/imagenet   # the loss, the accuracy and the loader's figures
# ```
#
# - If the `val` folder is flat, as on Kaggle, add `--val-labels LOC_val_solution.csv`.
# - `--pretrained` downloads `timm/resnet18.a1_in1k` from Hugging Face, and fine-tunes
#   it at a tenth of the rate.
# - On many hosts, start the script on each, with a `--run` folder that they share. Each
#   loads only the rows of its own devices. `--distributed` is enough under Slurm or
#   Open MPI. Elsewhere, use `--hosts ADDRESS COUNT ID`.
