"""What turns files into samples. Each layout works in any container."""

from . import (
    cifar,
    coco,
    idx,
    image_folders,
    image_table,
    masks,
    numpy,
    tables,
    voc,
    webdataset,
)

LAYOUTS = {
    layout.name: layout
    for layout in (
        image_folders.CLASSES,
        image_folders.IMAGES,
        image_table.LAYOUT,
        masks.LAYOUT,
        voc.SEGMENTATION,
        voc.DETECTION,
        coco.LAYOUT,
        cifar.LAYOUT,
        idx.LAYOUT,
        numpy.LAYOUT,
        tables.CSV,
        tables.JSONL,
        tables.PARQUET,
        webdataset.LAYOUT,
    )
}
