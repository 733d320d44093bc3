# %% [markdown]
# # ImageNet: JPEG files, DALI and a ResNet-18 on every device
#
# We pack class folders, decode and augment them with DALI, and train data-parallel,
# with checkpoints that resume exactly.
#
# By default this runs offline and small: a narrow ResNet-18 learns which of six
# photographs from `skimage.data` (public domain or CC0) a patch was cut from. For the
# full-size recipe, set `DATA`, or run the script with `--data DIR`. That folder holds
# class folders, or `train` and `val` folders of them. ImageNet is at
# <https://image-net.org/download.php>. If its `val` folder is flat, as on Kaggle, add
# `--val-labels LOC_val_solution.csv`.

# %%
DATA = None

# %% [markdown]
# On a GPU, DALI can break the CUDA graphs that XLA captures of a step. NVIDIA's advice
# is to turn those off, which must be done before JAX starts.

# %%
import os

flags = os.environ.get("XLA_FLAGS", "")
os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_enable_command_buffer=".strip()

# %%
import argparse
import sys
import tempfile
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
import optax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from PIL import Image
from resnet import ResNet18, forward, load_pretrained
from tensorboardX import SummaryWriter

import eqloader as eql
from eqloader import formats, images

parser = argparse.ArgumentParser(description="Train a ResNet-18 on class folders.")
parser.add_argument("--data", type=Path, default=DATA, help="the class folders")
parser.add_argument("--val-labels", help="the labels of a flat `val` folder")
parser.add_argument("--run", type=Path, help="where stores, logs and checkpoints go")
parser.add_argument(
    "--pretrained", action="store_true", help="fine-tune timm's weights"
)
for name in ("--epochs", "--batch-size", "--size"):
    parser.add_argument(name, type=int, help="overrides the recipe's")
parser.add_argument("--distributed", action="store_true", help="start on many hosts")
parser.add_argument(
    "--hosts", nargs=3, metavar=("ADDRESS", "COUNT", "ID"), help="the same, by hand"
)
args = parser.parse_args([] if "ipykernel" in sys.modules else None)

# %% [markdown]
# On many hosts, start the same script on each, with a `--run` folder that they share.
# `--distributed` is enough under Slurm or Open MPI. Elsewhere, use `--hosts`.

# %%
if args.hosts:
    address, count, number = args.hosts
    jax.distributed.initialize(
        address,
        int(count),
        int(number),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
elif args.distributed:
    jax.distributed.initialize()
if jax.process_count() > 1 and not args.run:
    parser.error("many hosts need a shared --run folder")
leader = jax.process_index() == 0
mesh = Mesh(np.array(jax.devices()), "data")
by_rows, everywhere = NamedSharding(mesh, P("data")), NamedSharding(mesh, P())

# %% [markdown]
# The full-size recipe is that of Goyal et al. (2017): 90 epochs of SGD with momentum, a
# rate of 0.1 for each 256 images after 5 epochs of warm-up, and weight decay on the
# weight matrices only. We lower the rate along a cosine.

# %%
full = bool(args.data or args.pretrained)
size = args.size or (224 if full else 32)
batch_size = args.batch_size or (256 if args.data else 64)
epochs = args.epochs or (90 if args.data and not args.pretrained else 6)
rate = (0.01 if args.pretrained else 0.1) * batch_size / 256
split_key, model_key, key = jr.split(jr.key(0), 3)

scratch = tempfile.TemporaryDirectory()
data = Path(args.data or f"{scratch.name}/patches")
own_run = Path("runs", "-".join(data.resolve().parts[1:]))
run = args.run or (own_run if args.data else Path(scratch.name))

# %% [markdown]
# ## Pack
#
# Packing checks every image once. The validation set takes its class numbers from the
# training set. On a CPU, `short_side=256` makes every later epoch faster.


# %%
def cut_patches(folder):
    """Class folders of JPEG patches. Training and validation use different stripes."""
    import skimage.data

    rng = np.random.default_rng(0)
    for name in ("astronaut", "brick", "chelsea", "coffee", "grass", "rocket"):
        photo = Image.fromarray(getattr(skimage.data, name)()).resize((640, 480))
        for part, stripes, count in [
            ("train", [0, 2, 3, 5, 7], 128),
            ("val", [1, 4, 6], 25),
        ]:
            (folder / part / name).mkdir(parents=True)
            for n in range(count):
                x, y = 80 * rng.choice(stripes), rng.integers(380)
                photo.crop((x, y, x + 80, y + 100)).save(
                    folder / part / name / f"{n}.jpg"
                )


if leader:
    if not args.data:
        cut_patches(data)
    if not (run / "train").exists():
        formats.pack(
            data / "train" if (data / "train").is_dir() else data, run / "train"
        )
    if (
        (data / "train").is_dir()
        and (data / "val").is_dir()
        and not (run / "val").exists()
    ):
        formats.pack(
            data / "val", run / "val", labels=args.val_labels, classes=run / "train"
        )
multihost_utils.sync_global_devices("packed")

train = eql.open_store(run / "train")
if (run / "val").exists():
    val = eql.open_store(run / "val")
else:
    train, val = eql.split(train, [0.9, 0.1], key=split_key, stratify="label")
print(
    f"{len(train):,} images to train on, {len(val):,} to validate, "
    f"{len(train.classes):,} classes"
)

# %% [markdown]
# ## Decode and augment
#
# Only each crop's region is decoded, on the GPU if there is one. Each process loads
# just the rows of its own devices.

# %%
finish = [
    images.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    images.ChannelsFirst(),
]
augment = images.Decode(images.RandomResizedCrop(size), images.RandomFlip(), *finish)
centre = images.Decode(images.CenterCrop(size, resize=size * 8 // 7), *finish)
loader = eql.Dataloader(train, batch_size, decode=augment, sharding=by_rows)
val_loader = eql.Dataloader(val, batch_size, decode=centre, sharding=by_rows)

example = jax.device_put(loader.batch(key, 0), everywhere)
eql.show(example, classes=train.classes, layout="CHW")

# %% [markdown]
# ## The steps
#
# The model is in `resnet.py`, beside this notebook. The weights are replicated and the
# batch is split, so `jit` sums the gradients and the BatchNorm statistics over devices.

# %%
steps = epochs * len(loader)
schedule = optax.warmup_cosine_decay_schedule(0, rate, steps * 5 // 90, steps)
optimiser = optax.chain(
    optax.add_decayed_weights(
        1e-4, lambda tree: jax.tree.map(lambda w: w.ndim > 1, tree)
    ),
    optax.sgd(schedule, momentum=0.9, nesterov=True),
)


@eqx.filter_jit
def initialise():
    make = eqx.nn.make_with_state(ResNet18)
    model, state = make(len(train.classes), 64 if full else 16, key=model_key)
    return model, state, optimiser.init(eqx.filter(model, eqx.is_array)), jnp.int32(0)


@eqx.filter_jit(donate="all")
def train_step(batch, model, state, momentum):
    def loss(model):
        logits, new_state = forward(model, state, batch.data["image"])
        losses = optax.softmax_cross_entropy_with_integer_labels(
            logits, batch.data["label"]
        )
        return batch.mean(losses), new_state

    (value, state), gradient = eqx.filter_value_and_grad(loss, has_aux=True)(model)
    updates, momentum = optimiser.update(
        gradient, momentum, eqx.filter(model, eqx.is_array)
    )
    return eqx.filter_shard(
        (eqx.apply_updates(model, updates), state, momentum, value), everywhere
    )


@eqx.filter_jit
def count_right(batch, model, state):
    logits, _ = forward(eqx.nn.inference_mode(model), state, batch.data["image"])
    return batch.sum(logits.argmax(axis=1) == batch.data["label"])


def validate(model, state):
    """The padded rows of the last batch do not count, so this is exact."""
    return sum(int(count_right(batch, model, state)) for batch in val_loader()) / len(
        val
    )


# %% [markdown]
# ## Train, stop and resume
#
# The loader has no state to save: the step in the checkpoint says where the data goes
# on. `stats()` tells whether the devices waited for it.


# %%
def fit(until_epoch):
    model, state, momentum, start = initialise()
    if (checkpoint := run / "checkpoint.eqx").exists():
        saved = eqx.tree_deserialise_leaves(checkpoint, (model, state, momentum, start))
        model, state, momentum, start = saved
        print(f"Resuming from step {start}")
    elif args.pretrained:
        model, state = load_pretrained(model, state)
    model, state, momentum = eqx.filter_shard(
        jax.device_get((model, state, momentum)), everywhere
    )

    start = int(start)
    batches = loader.stream(
        key, epochs=max(until_epoch, start // len(loader)), start=start
    )
    with SummaryWriter(str(run / "logs"), write_to_disk=leader) as writer:
        for step, batch in enumerate(batches, start=start + 1):
            model, state, momentum, loss = train_step(batch, model, state, momentum)
            within = step % len(loader)
            if within % 100:
                continue
            scalars = {"train/loss": float(loss), **batches.stats().scalars()}
            line = f"epoch {step / len(loader):4.1f}/{epochs}  loss {float(loss):.3f}"
            if within == 0:
                scalars["val/accuracy"] = validate(model, state)
                line += f"  validation {scalars['val/accuracy']:.1%}"
            for name, value in scalars.items():
                writer.add_scalar(name, value, step)
            if leader:
                print(f"{line}  {scalars['loader/samples_per_second']:,.0f} samples/s")
            if leader and within == 0:
                eqx.tree_serialise_leaves(
                    run / "next.eqx", (model, state, momentum, jnp.int32(step))
                )
                os.replace(run / "next.eqx", checkpoint)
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
# With `--run DIR`, `tensorboard --logdir DIR` shows the loss, the accuracy and the
# loader's figures. `--pretrained` starts from `timm/resnet18.a1_in1k`, which it
# downloads from Hugging Face, and fine-tunes at a tenth of the rate.
