# %% [markdown]
# # A language model on packed rows
#
# We turn text into a store of tokens, pack its documents into full rows, and train a
# small transformer on them. Attention stays inside each document, so the model learns
# the same as from padded rows, in fewer steps.
#
# By default this runs offline, on the part of Python's reference manual that ships with
# Python (by the Python Software Foundation, under its licence). For your own text, set
# `TEXT` to a UTF-8 file, or run the script with `--text FILE`. A blank line ends a
# document.

# %%
TEXT = None  # a UTF-8 text file
STEPS = 500

# %%
import re
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import command_line
import equinox as eqx
import jax
import jax.random as jr
import matplotlib.pyplot as plt
import numpy as np
import optax
from transformer import Transformer, attention_mask, token_losses

import eqloader as eql

command_line.for_language_model(globals())  # in a script, `--steps 5` sets STEPS
split_key, pack_key, model_key, key = jr.split(jr.key(0), 4)

# %% [markdown]
# ## From text to a store
#
# Our tokens are bytes, and one more token marks where a document starts and ends. Any
# tokeniser would do in their place.

# %%
EDGE = 256
VOCABULARY = 257


def tokenise(document):
    return np.array([EDGE, *document.encode(), EDGE], np.uint16)


text = "\n\n".join(topics.values())
if TEXT:
    text = Path(TEXT).read_text("utf-8-sig")
paragraphs = [" ".join(part.split()) for part in re.split(r"\n\s*\n", text)]
distinct = dict.fromkeys(filter(None, paragraphs))  # or some would be held out and seen

scratch = tempfile.TemporaryDirectory()
samples = ({"tokens": tokenise(paragraph)} for paragraph in distinct)
store = eql.write_store(f"{scratch.name}/tokens", samples)
lengths = store.lengths("tokens")
print(f"{len(store):,} documents of {lengths.min()} to {lengths.max():,} tokens")

# %% [markdown]
# ## Pack
#
# `pack_sequences` plans from the lengths alone, and gives a view. We split first, so
# that no document is on both sides. `shift` adds each token's target, and `weights`
# that are 0 at the end of a document and on padding.

# %%
ROW = 128
train, held_out = (
    eql.pack_sequences(part, ROW, key=pack_key, too_long="split", shift="tokens")
    for part in eql.split(store, [0.95, 0.05], key=split_key)
)
packed = (train["segment_ids"] > 0).mean()
padded = lengths.sum() / (ROW * np.ceil(lengths / ROW).sum())
print(f"Packed rows are {packed:.1%} full. Padded ones would be {padded:.1%} full.")

# %% [markdown]
# On the left, each colour in a row is a document, or a piece of a long one. On the
# right is what each token of one row may see.

# %%
segment_ids = train[:32]["segment_ids"]
busiest = segment_ids.max(axis=1).argmax()

_, (left, right) = plt.subplots(
    1, 2, figsize=(9, 3), width_ratios=[2, 1], layout="constrained"
)
colours = np.ma.masked_equal(segment_ids, 0)
left.imshow(
    colours, cmap="tab10", vmin=0.5, vmax=10.5, aspect="auto", interpolation="none"
)
left.set(xlabel="token", ylabel="row", title="segment_ids")
right.imshow(attention_mask(segment_ids[busiest]), cmap="Greys")
_ = right.set(xlabel="seen", ylabel="seeing", title=f"attention in row {busiest}")

# %% [markdown]
# ## Train
#
# The model is in `transformer.py`. The loss is a mean over the tokens that have weight.

# %%
schedule = optax.warmup_cosine_decay_schedule(0, 1e-2, STEPS // 10, STEPS)
optimiser = optax.adam(schedule, b2=0.95)


@eqx.filter_jit
def mean_loss(model, batch):
    losses = jax.vmap(token_losses, in_axes=(None, 0))(model, batch.data)
    return batch.mean(losses, where=batch.data["weights"])


@eqx.filter_jit
def train_step(model, state, batch):
    value, gradient = eqx.filter_value_and_grad(mean_loss)(model, batch)
    updates, state = optimiser.update(gradient, state)
    return eqx.apply_updates(model, updates), state, value


def held_out_loss(model):
    batches = list(eql.Dataloader(held_out, 16)())
    counts = [batch.data["weights"].sum() for batch in batches]
    return np.average([mean_loss(model, batch) for batch in batches], weights=counts)


model = Transformer(VOCABULARY, ROW, key=model_key)
state = optimiser.init(eqx.filter(model, eqx.is_array))
losses = []
held_out_losses = {}
started = time.perf_counter()
batches = eql.Dataloader(train, 8).stream(key, stop=STEPS)
for steps, batch in enumerate(batches, start=1):
    model, state, loss = train_step(model, state, batch)
    losses.append(loss)
    if steps % 100 == 0 or steps == STEPS:
        held_out_losses[steps] = held_out_loss(model)
        print(
            f"step {steps}  loss {loss:.2f}  held out {held_out_losses[steps]:.2f}  "
            f"{time.perf_counter() - started:.0f} s"
        )

# %% [markdown]
# ## The loss
#
# The dotted line is the loss of a model that knows only how common each byte is.

# %%
shares = (
    np.unique(np.concatenate(store["tokens"][:]), return_counts=True)[1] / lengths.sum()
)
by_frequency = -(shares * np.log(shares)).sum()
print(f"Held out: {held_out_losses[STEPS]:.2f}. By frequency: {by_frequency:.2f}.")

_, axes = plt.subplots(figsize=(6, 2.8), layout="constrained")
axes.plot(range(1, STEPS + 1), losses, linewidth=0.7, label="training")
axes.plot(held_out_losses.keys(), held_out_losses.values(), "o", label="held out")
axes.axhline(by_frequency, color="grey", linestyle=":")
axes.set(xlabel="step", ylabel="nats a token")
_ = axes.legend()
