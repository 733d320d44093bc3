"""Libraries' settings that change samples, and that a script sets for its process."""

import sys
from typing import Any

import jax

_OF_JAX = ("jax_enable_x64", "jax_default_prng_impl", "jax_threefry_partitionable")
_OF_PILLOW = (
    ("PIL.Image", "MAX_IMAGE_PIXELS"),
    ("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES"),
    ("PIL.PngImagePlugin", "MAX_TEXT_CHUNK"),
)


class LibrarySettings:
    """Unpickling it gives a worker the settings that its parent had on pickling."""

    def __reduce__(self) -> tuple[Any, ...]:
        of_jax = {name: jax.config.values[name] for name in _OF_JAX}
        variables = [
            (sys.modules[module], name, getattr(sys.modules[module], name))
            for module, name in _OF_PILLOW
            if module in sys.modules
        ]
        torch_dtype = None
        if torch := sys.modules.get("torch"):
            torch_dtype = torch.get_default_dtype()
            if torch_dtype == torch.float32:
                torch_dtype = None  # so that a worker need not import torch
        return _apply, (of_jax, variables, torch_dtype)


def _apply(
    of_jax: dict[str, object],
    variables: list[tuple[object, str, object]],
    torch_dtype: object,
) -> None:
    for name, value in of_jax.items():
        jax.config.update(name, value)
    for module, name, value in variables:
        setattr(module, name, value)
    if torch_dtype is not None:
        sys.modules["torch"].set_default_dtype(torch_dtype)
