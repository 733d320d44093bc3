"""What turns files into samples. Each layout works in any container."""

from . import (
    cifar,
    coco,
    files,
    idx,
    image_folders,
    image_table,
    masks,
    numpy,
    records,
    tables,
    voc,
    webdataset,
    yolo,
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
        yolo.LAYOUT,
        cifar.LAYOUT,
        idx.LAYOUT,
        numpy.LAYOUT,
        numpy.HDF5,
        tables.CSV,
        tables.JSONL,
        tables.PARQUET,
        webdataset.LAYOUT,
        records.TFDS,
        records.TFRECORD,
        records.ARRAY_RECORD,
        files.LAYOUT,
    )
}
FOR_PICTURES_ALONE = {
    layout.name
    for layout in (
        masks.LAYOUT,
        voc.SEGMENTATION,
        voc.DETECTION,
        coco.LAYOUT,
        yolo.LAYOUT,
    )
}
