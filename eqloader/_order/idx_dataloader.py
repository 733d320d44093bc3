"""`IdxDataloader`: the order of every loader."""

from typing import Any, Literal, NamedTuple, NoReturn

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, ArrayLike, Bool, Int, Int32, PRNGKeyArray, UInt32

from .._core.checks import INT32_MAX, flag, one_of, whole_number
from . import keys
from .argsort import fallback_argsort
from .bijection import permute
from .keys import Key, namespace
from .samplers import Sampler, check_sampler


class Slots(NamedTuple):
    """What fills each row of some batches."""

    indices: Int32[Any, "*shape"]  # -1 on padding
    rows: Int32[Any, "*shape"]  # the sample to load: on padding, the order wraps round
    seeds: UInt32[Any, "*shape 2"]  # the data of each row's threefry key


class IdxDataloader(eqx.Module):
    """Shuffled batches of indices, padded to one shape, for use inside `jit`.

    ```python
    loader = eql.IdxDataloader(length=10, batch_size=4)
    indices, padding = loader(jax.random.key(0))  # both have shape (3, 4)
    indices, padding = loader.batch(jax.random.key(0), step=7)  # epoch 2, row 1
    ```

    Padded slots end the last row. They hold `-1`, and `padding` is True there.

    Args:
        length: The number of samples, at most `2**31 - 1`.
        batch_size: The number of slots in a batch.
        drop_last: Leave out the tail of each epoch's order in place of padding it.
        method: `"bijection"` computes each position on its own, with no sort.
            `"sort"` is the classic shuffle, and sorts a whole epoch on every call.
        sampler: Draws the indices in place of a permutation.

    Attributes:
        pad: The number of padded slots in an epoch.
        drop_num: The number of samples that `drop_last` leaves out of an epoch.
    """

    length: int = eqx.field(static=True)
    batch_size: int = eqx.field(static=True)
    drop_last: bool = eqx.field(static=True)
    method: str = eqx.field(static=True)
    pad: int = eqx.field(static=True)
    drop_num: int = eqx.field(static=True)
    sampler: Sampler | None

    def __init__(
        self,
        length: int,
        batch_size: int,
        drop_last: bool = False,
        *,
        method: Literal["bijection", "sort"] = "bijection",
        sampler: Sampler | None = None,
    ) -> None:
        self.length = whole_number("length", length)
        self.batch_size = whole_number("batch_size", batch_size)
        self.drop_last = flag("drop_last", drop_last)
        self.method = one_of("method", method, "bijection", "sort")
        self.sampler = sampler
        if sampler is not None:
            check_sampler(sampler, self.length)
            if method == "sort":
                raise ValueError("A sampler replaces the shuffle: leave `method` out.")
        draws = self._draws
        if drop_last and draws < self.batch_size:
            raise ValueError(
                f"`drop_last=True` leaves no batch: an epoch has {draws} samples and "
                f"`batch_size` is {batch_size}. Lower it, or pass `drop_last=False`."
            )
        self.pad = 0 if drop_last else -draws % self.batch_size
        self.drop_num = draws % self.batch_size if drop_last else 0

    @property
    def _draws(self) -> int:
        return self.length if self.sampler is None else int(self.sampler.epoch_length)

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return (self._draws + self.pad - self.drop_num) // self.batch_size

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "Call the loader to get an epoch: `indices, padding = loader(key)` "
            "shuffles, and `loader()` keeps the order."
        )

    def __call__(
        self, key: PRNGKeyArray | None = None, epoch: Int[ArrayLike, ""] = 0
    ) -> tuple[Int32[Array, "steps batch"], Bool[Array, "steps batch"]]:
        """The indices and the padding of one epoch. Without a key: 0, 1, 2, ..."""
        return _epoch(self, checked_key(self, key), counter("epoch", epoch))

    def batch(
        self, key: PRNGKeyArray | None, step: Int[ArrayLike, ""]
    ) -> tuple[Int32[Array, " batch"], Bool[Array, " batch"]]:
        """The indices and the padding of one step, counted from the run's start.

        A traced step cannot raise an error, so a negative one gives only padding.
        """
        return _step(self, checked_key(self, key), counter("step", step))


def order_for(
    length: int,
    batch_size: int,
    drop_last: bool,
    shuffle: bool,
    sampler: Sampler | None,
) -> IdxDataloader:
    """The order of a data loader with these arguments."""
    if not flag("shuffle", shuffle) and sampler is not None:
        raise ValueError("A sampler sets the order, so leave `shuffle=False` out.")
    return IdxDataloader(dataset_length(length), batch_size, drop_last, sampler=sampler)


def dataset_length(length: int) -> int:
    """Return `length` if a loader can order that many samples."""
    if length == 0:
        raise ValueError("The dataset is empty, so there is nothing to load.")
    return whole_number("len(data)", length)


def checked_key(order: IdxDataloader, key: Any) -> Any:
    """Return `key` if `order` can work with it."""
    if key is not None:
        return keys.checked(key)
    if order.sampler is not None:
        raise ValueError("A loader with a sampler needs a key: call `loader(key)`.")
    return None


def counter(name: str, value: Any) -> Any:
    """A step or an epoch as an int32 scalar, so that new values never recompile."""
    if not isinstance(value, Tracer):
        return np.int32(whole_number(name, value, low=0))
    if value.shape != () or not jnp.issubdtype(value.dtype, jnp.integer):
        raise TypeError(
            f"`{name}` must be one whole number, but is an array of {value.dtype} with "
            f"shape {value.shape}."
        )
    if value.dtype.itemsize > 4:
        value = jnp.where((value < 0) | (value > INT32_MAX), -1, value.astype(int))
    return value.astype(jnp.int32)


def slots(
    order: IdxDataloader,
    key: Key | None,
    step: Any,
    shuffle: bool = True,
    seeded: bool = True,
) -> Slots:
    """The slots of one step in JAX, or of a column of steps in NumPy."""
    xp = namespace(step)
    epoch, number = xp.divmod(step, len(order))
    if xp is np and (epoch == epoch[0]).all():
        epoch = epoch[:1]  # one key will do
    size = np.uint32(order.batch_size)
    positions = number.astype(np.uint32) * size + xp.arange(size, dtype=np.uint32)
    draws = np.uint32(order._draws)
    rows = _lookup(order, key if shuffle else None, epoch, _wrap(positions, draws))
    padding = (positions >= draws) | (step < 0) | _outside(order, rows)
    return Slots(
        xp.where(padding, -1, rows),
        rows,
        seeds(key if seeded else None, epoch, positions),
    )


def _wrap(positions: Any, length: np.uint32) -> Any:
    """`positions % length`. NumPy divides far faster than it takes remainders."""
    return positions - positions // length * length


def _outside(order: IdxDataloader, rows: Array) -> Array | bool:
    """Where a user's sampler left the dataset. Inside `jit`, that becomes padding."""
    return order.sampler is not None and (rows < 0) | (rows >= order.length)


def seeds(key: Key | None, epoch: Any, positions: Any) -> Any:
    """The data of the key of the sample at each position of an epoch."""
    if key is None:
        return namespace(positions).zeros((*positions.shape, 2), np.uint32)
    return keys.random_words(keys.derive(key, keys.SAMPLE, epoch), positions)


def _lookup(order: IdxDataloader, key: Key | None, epoch: Any, positions: Any) -> Any:
    """The dataset index at each position of an epoch."""
    if key is None:
        return positions.astype(np.int32)
    if order.sampler is not None:
        flat = positions.reshape(-1).astype(jnp.int32)
        rows = order.sampler(keys.derive(key, keys.SAMPLER, 0), epoch, flat)
        return rows.astype(jnp.int32).reshape(positions.shape)
    derived = keys.derive(key, keys.ORDER, epoch)
    if order.method == "sort":
        # Tied sort keys keep their order, and the bijection below shuffles that away.
        everything = jnp.arange(order.length, dtype=jnp.uint32)
        sort_keys = keys.random_words(keys.fold_in(derived, INT32_MAX), everything)
        positions = fallback_argsort(sort_keys[:, 0]).astype(jnp.uint32)[positions]
    return permute(derived, positions, order.length).astype(np.int32)


@eqx.filter_jit
def _epoch(
    order: IdxDataloader, key: PRNGKeyArray | None, epoch: Array
) -> tuple[Array, Array]:
    positions = jnp.arange(len(order) * order.batch_size, dtype=jnp.uint32)
    positions = positions.reshape(len(order), order.batch_size)
    last = np.uint32(order._draws - 1)
    rows = _lookup(order, key, epoch, jnp.minimum(positions, last))
    padding = (positions > last) | (epoch < 0) | _outside(order, rows)
    return jnp.where(padding, -1, rows), padding


@eqx.filter_jit
def _step(
    order: IdxDataloader, key: PRNGKeyArray | None, step: Array
) -> tuple[Array, Array]:
    indices = slots(order, key, step).indices
    return indices, indices < 0
