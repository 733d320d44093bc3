"""Writing a store, and the commands, each of which is a new process."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import eqloader as eql

from .job import Jobs, class_folders, jpegs, table

JOBS = job = Jobs()


def command(*arguments):
    program = Path(sys.executable).with_name("eqloader")
    return partial(
        subprocess.run, [program, *arguments], check=True, capture_output=True
    )


def script(code, folder):
    arguments = [sys.executable, "-c", code]
    return partial(
        subprocess.run, arguments, check=True, capture_output=True, cwd=folder
    )


def save(data, folder):
    for name, column in data.items():
        with (folder / f"{name}.npy").open("wb") as file:
            np.save(file, column)
            file.flush()
            os.fsync(file.fileno())


@job("`write_store`", "`np.save`, synced")
def write_store(size, folder):
    data = table(size.rows)
    ours = partial(eql.write_store, folder / "store", data, overwrite=True)
    return ours, partial(save, data, folder)


@job("`eqloader pack` of class folders", "a script that checks and joins the files")
def pack(size, folder):
    class_folders(size.rows // 250, size, folder / "photos")
    code = """if True:
        import concurrent.futures, glob, io, numpy, PIL.Image
        def checked(path):
            file = open(path, "rb").read()
            PIL.Image.open(io.BytesIO(file)).load()
            return file
        with concurrent.futures.ThreadPoolExecutor() as pool:
            files = pool.map(checked, sorted(glob.glob("photos/*/*.jpg")))
            numpy.save("sizes", list(map(open("joined", "wb").write, files)))
    """
    ours = command("pack", folder / "photos", folder / "store", "--overwrite")
    return ours, script(code, folder)


def stored(size, folder):
    data = table(size.rows)
    save(data, folder)
    eql.write_store(folder / "store", data)
    return folder / "store"


@job("`eqloader info`", "a script that counts the labels")
def info(size, folder):
    code = "import numpy; print(numpy.bincount(numpy.load('label.npy')))"
    return command("info", stored(size, folder)), script(code, folder)


@job("`eqloader verify`", "a script that takes the SHA-256")
def verify(size, folder):
    code = "import hashlib; hashlib.file_digest(open('x.npy', 'rb'), 'sha256')"
    return command("verify", stored(size, folder)), script(code, folder)


@job("`eqloader show`", "a script with Matplotlib")
def show(size, folder):
    class_folders(16, size, folder / "photos")
    eql.write_store(folder / "store", {"image": jpegs(16, size)})
    code = """if True:
        import glob, matplotlib.pyplot as plt
        for axes, path in zip(plt.subplots(4, 4)[1].flat, glob.glob("photos/*/*")):
            axes.imshow(plt.imread(path))
        plt.savefig("theirs.png")
    """
    ours = command("show", folder / "store", "-o", folder / "ours.png")
    return ours, script(code, folder)
