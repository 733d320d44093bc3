"""`IdxDataloader`, and the argsort that it shuffles with."""

from functools import partial
from typing import Literal, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, Int32, PRNGKeyArray, UInt32

from .._core.batch import AnyArray
from .._core.checks import INT32_MAX, flag, one_of, whole_number
from .._core.chunk import Slots
from .._core.programs import Program
from . import keys
from .base import Counter, counter
from .bijection import permute
from .keys import Key, namespace
from .samplers import Sampler, check_sampler

_SORT_TAG = INT32_MAX  # folded into an epoch's key, to make the keys that are sorted


def fallback_argsort(x: ArrayLike, axis: int | None = None) -> Int[Array, "..."]:
    """`jnp.argsort(x, axis=axis, stable=True)`, sorted by NumPy on the CPU.

    XLA's CPU sort is many times slower than NumPy's. The choice is made when the
    computation is lowered, so on an accelerator there is no host callback.

    ```python
    assert eql.fallback_argsort(jnp.array([30, 10, 20, 10])).tolist() == [1, 3, 2, 0]
    ```

    Args:
        x: The array to sort.
        axis: The axis to sort along. `None` flattens `x` first.

    Returns:
        The places along `axis` that put `x` in ascending order. Equal values keep
        their order.

    Raises:
        ValueError: If `x` has no such axis.
    """
    return _argsort(jnp.asarray(x), axis)


@partial(jax.jit, static_argnums=1)
def _argsort(x: Array, axis: int | None) -> Array:
    if axis is None:
        x = x.reshape(-1)
        axis = 0
    through_xla = partial(jnp.argsort, axis=axis, stable=True)
    result_dtype = jax.eval_shape(through_xla, x).dtype
    if x.size == 0 or jnp.iscomplexobj(x):  # NumPy orders complex NaNs otherwise
        return through_xla(x)

    def through_numpy(x: Array) -> Array:
        return _call_numpy(x, axis).astype(result_dtype)

    return jax.lax.platform_dependent(x, cpu=through_numpy, default=through_xla)


def _call_numpy(x: Array, axis: int) -> UInt32[Array, "..."]:
    """Sort in a host callback."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        # XLA's comparison decides what ties with zero, subnormals included.
        x = jnp.where(x == 0, 0, x)
        if x.dtype.itemsize < 4:
            x = x.astype(jnp.float32)
    result = jax.ShapeDtypeStruct(x.shape, jnp.uint32)
    axis_from_end = axis % x.ndim - x.ndim  # `vmap` adds its axes in front

    # A callback's thread may not share the caller's x64 setting, so a 64-bit value
    # crosses over as two words.
    wide_dtype = None
    if x.dtype.itemsize == 8:
        wide_dtype = x.dtype
        x = jax.lax.bitcast_convert_type(x, jnp.uint32)

    callback = partial(_numpy_argsort, axis=axis_from_end, wide_dtype=wide_dtype)
    return jax.pure_callback(callback, result, x, vmap_method="expand_dims")


def _numpy_argsort(x: Array, axis: int, wide_dtype: np.dtype | None) -> np.ndarray:
    values = np.ascontiguousarray(x)
    if wide_dtype is not None:
        values = values.view(wide_dtype)[..., 0]
    if values.dtype != np.uint32:
        return np.argsort(values, axis=axis, kind="stable").astype(np.uint32)
    # With its place in the low half each value is unique, so NumPy's vectorised but
    # unstable sort gives the stable order, several times sooner.
    packed = np.moveaxis(values, axis, -1).astype(np.uint64)
    packed <<= 32
    packed |= np.arange(packed.shape[-1], dtype=np.uint32)
    packed.sort()
    return np.moveaxis(packed.astype(np.uint32), -1, axis)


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
        sampler: Draws the indices in place of a permutation: `Weighted`,
            `ClassBalanced`, `Mixture` or your own `Sampler`.

    Attributes:
        pad: The number of padded slots in an epoch.
        drop_num: The number of samples that `drop_last` leaves out of an epoch.

    Raises:
        TypeError: If a size is not a whole number, or `sampler` is not a sampler.
        ValueError: If a size is out of range, `drop_last` leaves no batch, or the
            sampler was made for another length.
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
            check_sampler(sampler, self.length, self.batch_size)
            if method == "sort":
                raise ValueError("A sampler replaces the shuffle: leave `method` out.")
        draws = self._draws
        if drop_last and draws < self.batch_size:
            raise ValueError(
                f"`drop_last=True` leaves no batch: an epoch has {draws} samples and "
                f"`batch_size` is {batch_size}. Lower it, or pass `drop_last=False`."
            )
        if drop_last:
            self.pad = 0
            self.drop_num = draws % self.batch_size
        else:
            self.pad = -draws % self.batch_size
            self.drop_num = 0

    @property
    def _draws(self) -> int:
        """The number of samples in an epoch, before padding or dropping."""
        if self.sampler is None:
            return self.length
        return int(self.sampler.epoch_length)

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return (self._draws + self.pad - self.drop_num) // self.batch_size

    def __iter__(self) -> NoReturn:
        """Raise a `TypeError`, since an epoch comes from calling the loader."""
        raise TypeError(
            "Call the loader to get an epoch: `indices, padding = loader(key)` "
            "shuffles, and `loader()` keeps the order."
        )

    def __call__(
        self, key: PRNGKeyArray | None = None, epoch: Int[ArrayLike, ""] = 0
    ) -> tuple[Int32[Array, "steps batch"], Bool[Array, "steps batch"]]:
        """The indices and the padding of one epoch.

        Args:
            key: The run's key, the same in every epoch. Without one, the order is
                0, 1, 2, ...
            epoch: The epoch's number, from 0. It may be traced.

        Returns:
            `indices` and `padding`, each with a row for every step.

        Raises:
            TypeError: If `key` is not a JAX key, or `epoch` is not a whole number.
            ValueError: If `epoch` is negative, or there is a sampler but no key.
        """
        checked = checked_key(key, self.sampler)
        return Program(_epoch, self)(checked, counter("epoch", epoch))

    def batch(
        self, key: PRNGKeyArray | None, step: Int[ArrayLike, ""]
    ) -> tuple[Int32[Array, " batch"], Bool[Array, " batch"]]:
        """The indices and the padding of one step.

        Args:
            key: The run's key, or `None` to keep the order.
            step: The step, counted from the run's start and across epochs. It may be
                traced. It cannot then raise an error, so a negative one gives only
                padding.

        Returns:
            `indices` and `padding`: one row of what calling the loader gives.

        Raises:
            TypeError: If `key` is not a JAX key, or `step` is not a whole number.
            ValueError: If `step` is negative, or there is a sampler but no key.
        """
        checked = checked_key(key, self.sampler)
        return Program(_step, self)(checked, counter("step", step))


def checked_key(
    key: Key | None, sampler: Sampler | None, shuffle: bool | None = None
) -> Key | None:
    """Return `key` if a loader with these arguments can work with it."""
    if key is not None:
        return keys.checked(key)
    if sampler is not None:
        raise ValueError("A loader with a sampler needs a key: call `loader(key)`.")
    if shuffle:
        raise ValueError(
            "`shuffle=True` needs a key: call `loader(key)`. To keep the order when "
            "there is no key, leave `shuffle` out."
        )
    return None


def slots(
    indexer: IdxDataloader,
    key: Key | None,
    step: AnyArray,
    shuffle: bool = True,
    seeded: bool = True,
) -> Slots:
    """The slots of one step in JAX, or of a column of steps in NumPy."""
    xp = namespace(step)
    epoch, number = xp.divmod(step, len(indexer))
    if xp is np and (epoch == epoch[0]).all():
        epoch = epoch[:1]  # the steps share an epoch, so derive its keys only once
    size = np.uint32(indexer.batch_size)
    positions = number.astype(np.uint32) * size + xp.arange(size, dtype=np.uint32)
    draws = np.uint32(indexer._draws)

    order_key = key if shuffle else None
    padding = (positions >= draws) | (step < 0)
    if order_key is None:  # padding repeats the last sample, which `-1` names
        places = positions = xp.minimum(positions, draws - 1)
    else:
        places = _wrap(positions, draws)
    to_read = _lookup(indexer, order_key, epoch, places)
    padding |= _outside(indexer, to_read)
    seeds = keys.sample_seeds(key if seeded else None, epoch, positions)
    return Slots(xp.where(padding, -1, to_read), to_read, seeds)


def _wrap(positions: AnyArray, length: np.uint32) -> AnyArray:
    """`positions % length`. NumPy divides far faster than it takes remainders."""
    return positions - positions // length * length


def _outside(indexer: IdxDataloader, indices: AnyArray) -> AnyArray | bool:
    """Where a user's sampler left the dataset. Inside `jit`, that becomes padding."""
    if indexer.sampler is None:
        return False
    return (indices < 0) | (indices >= indexer.length)


def _lookup(
    indexer: IdxDataloader, key: Key | None, epoch: AnyArray, positions: AnyArray
) -> AnyArray:
    """The dataset index at each position of an epoch."""
    if key is None:
        return positions.astype(np.int32)
    if indexer.sampler is not None:
        flat = positions.reshape(-1).astype(jnp.int32)
        drawn = indexer.sampler(keys.derive(key, keys.SAMPLER, 0), epoch, flat)
        return drawn.astype(jnp.int32).reshape(positions.shape)
    epoch_key = keys.derive(key, keys.ORDER, epoch)
    if indexer.method == "sort":
        # Tied sort keys keep their order, and the bijection below shuffles that away.
        everything = jnp.arange(indexer.length, dtype=jnp.uint32)
        sort_keys = keys.random_words(keys.fold_in(epoch_key, _SORT_TAG), everything)
        positions = fallback_argsort(sort_keys[:, 0]).astype(jnp.uint32)[positions]
    return permute(epoch_key, positions, indexer.length).astype(np.int32)


def _epoch(
    indexer: IdxDataloader, key: Key | None, epoch: Counter
) -> tuple[Int32[Array, "steps batch"], Bool[Array, "steps batch"]]:
    positions = jnp.arange(len(indexer) * indexer.batch_size, dtype=jnp.uint32)
    positions = positions.reshape(len(indexer), indexer.batch_size)
    last = np.uint32(indexer._draws - 1)
    indices = _lookup(indexer, key, epoch, jnp.minimum(positions, last))
    padding = (positions > last) | (epoch < 0) | _outside(indexer, indices)
    return jnp.where(padding, -1, indices), padding


def _step(
    indexer: IdxDataloader, key: Key | None, step: Counter
) -> tuple[AnyArray, AnyArray]:
    indices = slots(indexer, key, step).indices
    return indices, indices < 0
