"""The flags of the notebooks, for when they run as scripts.

Each function takes a script's `globals()`. A flag such as `--batch-size` replaces the
setting `BATCH_SIZE` of its first cell. In Jupyter, nothing changes.
"""

import argparse
import sys
from pathlib import Path

import jax


def for_mnist(settings):
    parser = _parser("Train on MNIST or one of its relatives.")
    parser.add_argument("--data", help="a folder of IDX files")
    parser.add_argument("--epochs", type=int)
    _override(settings, _given(parser))


def for_language_model(settings):
    parser = _parser("Train a language model on packed rows.")
    parser.add_argument("--text", help="a UTF-8 text file")
    parser.add_argument("--steps", type=int)
    _override(settings, _given(parser))


def for_imagenet(settings):
    """With `--distributed` or `--hosts`, this also joins the other hosts."""
    parser = _parser("Train a ResNet-18 on class folders.")
    add = parser.add_argument
    add("--data", type=Path, help="the class folders")
    add("--val-labels", help="the labels of a flat `val` folder")
    add("--run", type=Path, help="where stores, logs and checkpoints go")
    add("--pretrained", action="store_true", help="fine-tune timm's weights")
    for name in ("--epochs", "--batch-size", "--size"):
        add(name, type=int, help="overrides the recipe's")
    add("--distributed", action="store_true", help="start on many hosts")
    add(
        "--hosts", nargs=3, metavar=("ADDRESS", "COUNT", "ID"), help="the same, by hand"
    )

    given = _given(parser)
    hosts = given.pop("hosts", None)
    distributed = given.pop("distributed", False)
    _override(settings, given)
    if hosts:
        _join(*hosts)
    elif distributed:
        jax.distributed.initialize()
    if jax.process_count() > 1 and not settings["RUN"]:
        parser.error("many hosts need a shared --run folder")


def _parser(description):
    return argparse.ArgumentParser(
        description=description, argument_default=argparse.SUPPRESS
    )


def _given(parser):
    if "ipykernel" in sys.modules:
        return {}
    return vars(parser.parse_args())


def _override(settings, given):
    settings.update({name.upper(): value for name, value in given.items()})


def _join(address, count, number):
    jax.distributed.initialize(
        address,
        int(count),
        int(number),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
