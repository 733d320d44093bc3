"""A view whose numbers are those of a larger whole: as wide, and meaning the same."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jaxtyping import PyTree

from ..._core.batch import Padded
from ..._core.fields import is_field, name_of
from ..._core.pool import Pool
from ..._core.skip import Skipped
from .. import columns
from ..base import Request, Source
from ..joining import Scalars, codes_of, conversions
from ..meanings import Meanings
from ..view import Route, SameSamples


class Converted(SameSamples):
    """Use `converted`."""

    def __init__(
        self,
        parent: Source,
        meanings: Meanings,
        fields: Scalars,
        dtypes: Mapping[str, np.dtype],
    ) -> None:
        super().__init__(parent, meanings=meanings)
        self.conversions = conversions(parent._info.meanings, meanings, fields)
        self._dtypes = dtypes
        # Cuts would come before the columns are put in order.
        self._routes_parts = not any(own.columns for own in self.conversions.values())

    def _route(self, request: Request) -> Route:
        return Route([(self._parents[0], request)], self._in_place)

    def _samples(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        samples = super()._samples(request, pool)
        widens = request.reader == "batch"
        if not (widens or self.conversions):
            return samples
        return [
            s if isinstance(s, Skipped) else self._in_place(s, widens) for s in samples
        ]

    def _in_place(self, tree: PyTree, widens: bool = True) -> PyTree:
        def convert(path: jax.tree_util.KeyPath, value: PyTree) -> PyTree:
            name = name_of(path)
            dtype = self._dtypes.get(name) if widens else None
            if dtype is None and name not in self.conversions:
                return value
            return self._converted(name, value, dtype)

        return jax.tree.map_with_path(convert, tree, is_leaf=is_field)

    def _converted(self, name: str, value: PyTree, dtype: np.dtype | None) -> PyTree:
        if isinstance(value, Padded):
            return Padded(self._converted(name, value.values, dtype), value.padding)
        conversion = self.conversions.get(name)
        if conversion and conversion.texts:
            texts = np.asarray(columns.as_array(value))
            if not columns.is_numeric(texts.dtype):
                return codes_of(texts, conversion.texts, conversion.label)[()]
        if isinstance(value, columns.Ragged):
            if value.shapes is None:
                return value
            if conversion is None or not conversion.columns:
                return value.mapped(lambda own: self._converted(name, own, dtype))
            value = value.objects()
        if isinstance(value, np.ndarray) and value.dtype == object:
            values = [self._converted(name, own, dtype) for own in value.ravel()]
            return columns.objects(values).reshape(value.shape)
        array = columns.to_array(value)
        if array.dtype.kind != "M" and not columns.is_numeric(array.dtype):  # text
            return value
        if dtype is not None and np.can_cast(array.dtype, dtype):
            array = array.astype(dtype, copy=False)
        if conversion is not None:
            array = conversion(array)
        if dtype is None and isinstance(value, int | float | list):
            return array.tolist()
        return array[()]


def converted(
    source: Source,
    meanings: Meanings,
    fields: Scalars,
    dtypes: Mapping[str, np.dtype] | None = None,
) -> Source:
    """`source`, with these meanings of its `fields`, and at least these dtypes."""
    if not dtypes and source._info.meanings == meanings:
        return source
    view = Converted(source, meanings, fields, dtypes or {})
    return view if dtypes or view.conversions else source
