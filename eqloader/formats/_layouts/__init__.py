"""What turns files into samples. Each layout works in any container."""

from . import (
    cifar,
    coco,
    csv,
    idx,
    image_folders,
    image_table,
    jsonl,
    masks,
    numpy,
    parquet,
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
        csv.LAYOUT,
        jsonl.LAYOUT,
        parquet.LAYOUT,
        webdataset.LAYOUT,
    )
}
