"""What numbers mean survives views and stores, and is joined by name."""

import datasets
import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, decoded, photo
from hypothesis import given, settings
from hypothesis import strategies as st

import eqloader as eql
from eqloader import formats, images


@pytest.fixture
def packed(tmp_path):
    def pack(name, text, **options):
        (tmp_path / f"{name}.csv").write_text(text)
        return formats.pack(tmp_path / f"{name}.csv", tmp_path / name, **options)

    return pack


def rows_by_name(store):
    """Each row's features, with the text of each category."""
    names, categories = store.metadata["columns"], store.metadata["categories"]
    rows = [dict(zip(names, row, strict=True)) for row in store["features"].tolist()]
    return [row | {"town": categories["town"][int(row["town"])]} for row in rows]


@pytest.mark.parametrize("how", ["merged", "appended"])
def test_tables_are_joined_by_the_names_of_columns_and_categories(
    how, packed, tmp_path
):
    first = packed("a", "label,town,age\nx,Oslo,1\ny,Rome,2", categorical=["town"])
    second = packed("b", "label,age,town\nz,3,Lima\nx,4,Oslo", categorical=["town"])
    expected = rows_by_name(first) + rows_by_name(second)
    if how == "merged":
        both = eql.write_store(tmp_path / "both", eql.concatenate([first, second]))
    else:
        both = eql.write_store(first.path, eql.subset(second, [0, 1]), append=True)
    both = eql.open_store(both.path)
    assert rows_by_name(both) == expected
    assert [both.classes[label] for label in both["label"]] == list("xyzx")


@pytest.mark.parametrize(
    "other, message",
    [
        (("s", "day"), "differ in the unit"),
        (("D", "night"), "differ in the columns"),
    ],
)
def test_what_cannot_be_joined_is_refused(other, message, tmp_path):
    def store(name, unit, column):
        metadata = {"columns": [column], "time_units": {column: unit}}
        return eql.write_store(tmp_path / name, {"features": [[1]]}, metadata=metadata)

    first = store("a", "D", "day")
    second = store("b", *other)
    with pytest.raises(ValueError, match=message):
        eql.concatenate([first, second])
    with pytest.raises(ValueError, match=message):
        eql.write_store(first.path, second, append=True)


@settings(max_examples=30)
@given(
    st.lists(st.lists(st.sampled_from("abcde"), min_size=1, unique=True), min_size=2)
)
def test_a_label_keeps_its_name_through_any_joins(class_lists):
    whole, names = None, []
    for classes in class_lists:
        part = eql.as_source({"label": np.arange(len(classes))})
        part.classes = classes
        if whole is None:
            whole, names = part, classes
        else:  # the whole so far comes last, so all of it is renumbered again
            whole = eql.subset(eql.concatenate([part, whole]), slice(None, None, -1))
            names = (classes + names)[::-1]
    assert [whole.classes[label] for label in whole["label"]] == names
    assert [whole.classes[sample["label"]] for sample in whole] == names


def test_hugging_face_s_class_labels():
    def tagged(names):
        feature = datasets.Sequence(datasets.ClassLabel(names=names))
        features = datasets.Features({"tags": feature})
        return datasets.Dataset.from_dict({"tags": [[0, 1, -1], [1]]}, features)

    both = eql.concatenate([tagged(["O", "PER"]), tagged(["LOC", "O"])])
    batch = eql.Dataloader(both, 4, ragged=eql.Pad(3, -9)).batch(None, 0)
    wanted = [[0, 1, -1], [1, -9, -9], [2, 0, -1], [0, -9, -9]]
    assert batch.data["tags"].values.tolist() == wanted


def test_packed_netcdf_values(tmp_path):
    with h5py.File(tmp_path / "data.nc", "w") as file:
        file["t"] = np.int16([[100, -99], [200, 300]])
        file["t"].attrs.update(scale_factor=0.5, add_offset=1.0, _FillValue=-99)
        assert_same(eql.as_source(file)["t"], np.array([[51, np.nan], [101, 151]]))
        for listed in ([file["t"]], ([file["t"]],)):
            found = np.squeeze(eql.as_source(listed)[0])
            assert_same(found, np.array([[51, np.nan], [101, 151]]))
        file["u"] = np.uint8([1, 200, 255]).view("i1")
        file["u"].attrs.update(_Unsigned="true", scale_factor=0.5, _FillValue=-1)
        assert_same(eql.as_source(file["u"])[:], np.array([0.5, 100, np.nan]))


def test_a_stored_palette_gives_decode_the_colours(tmp_path):
    picture = photo(8, 8).convert("P")
    store = eql.write_store(tmp_path / "first", [picture])
    copy = eql.write_store(tmp_path / "copy", eql.subset(store, [0]))
    (pixels,) = decoded(copy, images.Resize(8))
    assert_same(pixels, np.asarray(picture.convert("RGB")))
    assert_same(copy[0], np.asarray(picture))
    assert eql.show(copy).tobytes() == eql.show([picture]).tobytes()
    again = eql.write_store(tmp_path / "again", copy, preprocess=lambda x: x[::-1])
    assert_same(decoded(again, images.Resize(8))[0], pixels[::-1])


def labelled(labels, classes):
    source = eql.as_source({"x": np.ones(len(labels)), "label": np.array(labels)})
    source.classes = classes
    return source


def named(source):
    return [source.classes[label] for label in source["label"]]


def test_a_class_label_and_a_dataset_s_classes_are_one_thing(tmp_path):
    def hub(names):
        features = {
            "x": datasets.Value("float64"),
            "label": datasets.ClassLabel(names=names),
        }
        columns = {"x": [1.0, 1.0], "label": [0, 1]}
        return eql.as_source(
            datasets.Dataset.from_dict(columns, datasets.Features(features))
        )

    parts = [hub(["cat", "dog"]), labelled([0, 1], ["cow", "dog"]), hub(["dog", "emu"])]
    for part in parts:
        store = eql.write_store(tmp_path / "store", part, append=True)
    for whole in (eql.concatenate(parts), store):
        assert named(whole) == ["cat", "dog", "cow", "dog", "dog", "emu"]
        assert whole["x"].tolist() == [1] * 6
    renamed = hub(["0", "1"])
    renamed.classes = ["cat", "dog"]
    assert eql.concatenate([renamed, parts[0]])["label"].tolist() == [0, 1, 0, 1]


def test_a_sample_keeps_the_class_that_it_had_when_it_was_joined():
    farm = labelled([0, 1], ["cow", "dog"])
    inner = eql.concatenate([farm, labelled([0], None)])
    outer = eql.concatenate([labelled([0, 1], ["cat", "dog"]), inner])
    farm.classes = ["y", "z"]
    assert named(outer) == ["cat", "dog", "cow", "dog", "cow"]


@pytest.mark.parametrize("labels", [[[1, 0]], [[0.3, 0.7]], [0.5]])
def test_labels_that_are_no_class_numbers_are_not_renumbered(labels):
    with pytest.raises(ValueError, match="renumbered"):
        eql.concatenate([labelled(labels, list("ab")), labelled(labels, list("ba"))])[:]


def test_categories_are_not_taken_for_other_classes():
    frame = pd.DataFrame({"x": [1.0], "label": pd.Categorical(["b"], ["b", "a"])})
    with pytest.raises(ValueError, match="same order"):
        eql.concatenate([labelled([0], ["a", "b"]), frame])


def test_what_preprocess_makes_is_never_renumbered(tmp_path):
    store = eql.write_store(tmp_path / "pets", labelled([0], ["cat", "dog"]))
    with pytest.raises(ValueError, match="mean two things"):
        farm = labelled([0], ["cow", "dog"])
        eql.write_store(store.path, farm, append=True, preprocess=lambda s: s)

    def table(name, data, columns, **options):
        metadata = {"columns": columns} if columns else {}
        return eql.write_store(tmp_path / name, data, metadata=metadata, **options)

    first = table("first", {"features": [[1, 2]]}, ["a", "b"])
    other = table("other", {"features": [[2, 1]]}, ["b", "a"])
    turn = {"preprocess": lambda s: {"features": s["features"][::-1]}}
    with pytest.raises(ValueError, match="`metadata`"):
        eql.concatenate([first, table("unsaid", other, None, **turn)])
    turned = table("turned", other, ["a", "b"], **turn)
    assert eql.concatenate([first, turned])["features"].tolist() == [[1, 2]] * 2


def test_users_own_metadata_means_nothing(tmp_path):
    def store(name):
        metadata = {"columns": [name], "categories": {"x": [{"id": name}]}}
        return eql.write_store(tmp_path / name, {"x": [1]}, metadata=metadata)

    assert eql.concatenate([store("a"), store("b")])["x"].tolist() == [1, 1]


def test_integers_with_a_fill_value_stay_exact(tmp_path):
    with h5py.File(tmp_path / "data.nc", "w") as file:
        file["id"] = np.int64([2**60 + 1, -1])
        file["id"].attrs.update(_FillValue=-1, missing_value="none")
        source = eql.as_source(file)
        assert source[0] == {"id": 2**60 + 1}
        with pytest.raises(ValueError, match="missing value"):
            source[1]


@pytest.fixture(params=["map", "map of a map", "preprocess", "stored map", "stream"])
def through_code(request, tmp_path):
    def same(sample):
        return sample

    def made(table):
        path = tmp_path / f"made from {table.path.name}"
        if request.param == "preprocess":
            return eql.write_store(path, table, metadata={"v": 2}, preprocess=same)
        if request.param == "stream":
            categorical = list(table.metadata.get("categories", ())) or None
            file = table.path.with_suffix(".csv")
            stream = formats.read(file, classes=table, categorical=categorical)
            return eql.write_store(path, stream, preprocess=same)
        view = eql.map(table, same)
        if request.param == "stored map":
            return eql.write_store(path, view)
        return view if request.param == "map" else eql.map(view, same)

    return made


@pytest.mark.parametrize(
    "other", ["label,age,town\nx,3,Oslo", "label,town,age\nx,Rome,3"]
)
def test_code_does_not_hide_that_tables_are_numbered_apart(other, through_code, packed):
    first = packed("a", "label,town,age\nx,Oslo,1\ny,Rome,2", categorical=["town"])
    made = through_code(first)
    second = through_code(packed("b", other, categorical=["town"]))
    for left in (first, made):
        with pytest.raises(ValueError, match=r"'features'.*Concatenate them first"):
            eql.concatenate([left, second])
    alike = through_code(packed("c", other, classes=made))
    town = int("Rome" in other)
    assert eql.concatenate([made, alike])["features"][2].tolist() == [town, 3]


def test_code_may_bring_other_columns_into_one_form(packed):
    metres = eql.map(packed("a", "label,m\nx,2"), lambda row: row["features"] * 100)
    others = eql.map(packed("b", "label,cm\nx,30"), lambda row: row["features"])
    assert eql.concatenate([metres, others])[:].tolist() == [[200], [30]]


@pytest.mark.parametrize("kind", [eql.Dataloader, eql.ArrayDataloader])
def test_times_with_gaps_are_never_rounded(kind, packed):
    days = packed("a", "label,t\nx,2024-01-01\nx,", missing="nan")
    assert_same(kind(days, 2).batch(None, 0).data["t"], np.float32([19723, np.nan]))
    seconds = packed("b", "label,t\nx,2024-01-01T00:00:01\nx,", missing="nan")
    with pytest.raises(OverflowError, match="'t' holds 1704067201"):
        kind(seconds, 2).batch(None, 0)


def test_the_advice_for_a_field_of_text_leaves_all_text_out():
    loader = eql.Dataloader({"a": ["x"], "b": ["y"], "c": [1]}, 1)
    with pytest.raises(TypeError, match=r"select\('c'\)`"):
        loader.batch(None, 0)


def test_a_label_that_went_through_code_is_not_renumbered_unasked(through_code, packed):
    pets = through_code(packed("a", "label,x\ncat,1\ndog,1"))
    farm = through_code(packed("b", "label,x\ndog,1\nemu,1"))
    with pytest.raises(ValueError, match=r"set `data\.classes`"):
        eql.concatenate([pets, farm])
    farm.classes = ["dog", "emu"]
    assert named(eql.concatenate([pets, farm])) == ["cat", "dog", "dog", "emu"]


def test_code_does_not_hide_other_units_of_time(through_code, packed):
    seconds = through_code(packed("a", "label,t\nx,2024-01-01 00:00:01"))
    with pytest.raises(ValueError, match="units of time"):
        eql.concatenate([seconds, through_code(packed("b", "label,t\nx,2024-01-01"))])
    days = through_code(packed("c", "label,t\nx,2024-01-01", classes=seconds))
    assert eql.concatenate([seconds, days])["t"].tolist() == [1704067201, 1704067200]


def test_a_label_is_not_renumbered_without_the_boxes_labels():
    parts = [eql.as_source({"label": [0], "box_labels": [[0]]}) for _ in "ab"]
    parts[0].classes, parts[1].classes = ["cat", "dog"], ["dog", "cat"]
    with pytest.raises(ValueError, match="different `classes`"):
        eql.concatenate(parts)


def test_classes_of_one_name_stay_apart():
    cranes = labelled([0, 1, 2], ["crane", "dog", "crane"])
    both = eql.concatenate([labelled([0], ["dog"]), cranes])
    assert both["label"].tolist() == [0, 1, 0, 2]


def test_the_extra_code_never_gets_a_meaning(packed):
    train = packed("a", "label,town\nx,Oslo", categorical=["town"])
    test = packed("b", "label,town\nx,Lima", classes=train, unknown="extra")
    both = eql.concatenate([train, test])
    assert both["features"].tolist() == [[0], [1]]
    other = packed("c", "label,town\nx,Rome", categorical=["town"])
    for parts in ([both, other], [other, test]):
        with pytest.raises(ValueError, match="extra code"):
            eql.concatenate(parts)


def hub(names, value=(0, 1), wrap=lambda feature: feature):
    features = datasets.Features({"y": wrap(datasets.ClassLabel(names=names))})
    return datasets.Dataset.from_dict({"y": list(value)}, features)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("features", [None, ["y"]])
def test_parquet_keeps_the_classes_of_every_column(features, in_place, web):
    parts = []
    for names in (["cat", "dog"], ["dog", "emu"]):
        hub(names).to_parquet(path := web.folder / f"{names[0]}.parquet")
        where = f"{web.url}/{path.name}" if in_place else path
        parts.append(eql.as_source(where, label_column="none", features=features))
    (column,) = eql.concatenate(parts)[:].values()
    assert column.ravel().tolist() == [0, 1, 1, 2]


@pytest.mark.parametrize(
    "make",
    [
        lambda names: hub(names).with_transform(lambda batch: batch),
        lambda names: hub(names, [[{"c": 0}]], lambda own: [{"c": own}]),
        lambda names: (
            hub(names) if "cat" in names else {"y": pd.Series(names, dtype="category")}
        ),
    ],
    ids=["transform", "list of dicts", "categories"],
)
def test_classes_that_cannot_be_renumbered_are_still_compared(make):
    with pytest.raises(ValueError, match=r"two things|same order"):
        eql.concatenate([make(["cat", "dog"]), make(["dog", "emu"])])


def test_targets_and_steps_are_renumbered_too():
    first, second = ["O", "PER"], ["LOC", "O"]
    documents = [hub(own, [[1, 0, 0]], datasets.Sequence) for own in (first, second)]
    rows = eql.concatenate([eql.pack_sequences(own, 3, shift="y") for own in documents])
    assert (rows[1]["y"].tolist(), rows[1]["targets"][:2].tolist()) == (
        [0, 2, 2],
        [2, 2],
    )
    steps = [eql.windows(hub(own), offsets={"y": [0, 1]}) for own in (first, second)]
    assert eql.concatenate(steps)[2]["y"].values.tolist() == [2, 0]


def test_steps_are_widened():
    parts = [{"x": np.ones(1, dtype)} for dtype in ("i1", "i2")]
    both = eql.concatenate([eql.windows(own, offsets={"x": [0]}) for own in parts])
    assert eql.Dataloader(both, 2).batch(None, 0).data["x"].values.dtype == "i2"


@pytest.mark.parametrize("kind", [eql.Dataloader, eql.ArrayDataloader])
def test_a_frame_s_categories_are_codes_in_a_batch_of_its_store(kind, tmp_path):
    for sizes in (["small", "large"], ["huge", "small"]):
        frame = pd.DataFrame({"size": pd.Categorical(sizes, sizes)})
        store = eql.write_store(tmp_path / "store", frame, append=True)
    assert list(store["size"]) == ["small", "large", "huge", "small"]
    assert store.metadata["categories"] == {"size": ["small", "large", "huge"]}
    assert kind(store, 4).batch(None, 0).data["size"].tolist() == [0, 1, 2, 0]
    both = eql.concatenate([frame, store])
    assert kind(both, 6).batch(None, 0).data["size"].tolist() == [0, 1, 1, 2, 0, 1]
    store = eql.write_store(store.path, {"size": ["tiny"]}, append=True)
    with pytest.raises(ValueError, match="'tiny' is not among"):
        kind(store, 5).batch(None, 0)


def test_text_joins_codes_as_codes(packed):
    options = {"categorical": ["town"], "features": [], "label_column": "none"}
    coded = packed("a", "town\nOslo\nRome", **options)
    frame = pd.DataFrame({"town": pd.Categorical(["Rome", "Lima"])})
    both = eql.concatenate([coded, frame])
    grown = eql.write_store(coded.path, frame, append=True)
    assert both["town"].tolist() == grown["town"].tolist() == [0, 1, 1, 2]
    assert [sample["town"] for sample in both] == [0, 1, 1, 2]


def test_stored_windows_keep_their_categories(tmp_path):
    frame = pd.DataFrame({"sky": pd.Categorical(["wet", "dry", "wet"])})
    store = eql.write_store(tmp_path / "store", eql.windows(frame, 2, 1))
    assert store["sky"].tolist() == [[1, 0], [0, 1]]
    assert store.metadata["categories"] == {"sky": ["dry", "wet"]}


def test_a_duration_is_no_clock(tmp_path):
    times = {"at": np.arange(3).astype("M8[ms]"), "took": np.array([2, 1, 2], "m8[s]")}
    pd.DataFrame(times).to_parquet(tmp_path / "times.parquet")
    stored = eql.write_store(tmp_path / "store", times)
    for table in (stored, tmp_path / "times.parquet"):
        assert len(eql.windows(table, 2, 1)) == 2


def test_times_join_times_and_not_their_counts(tmp_path):
    days, hours = ({"at": np.array([1], f"M8[{unit}]")} for unit in "Dh")
    assert_same(eql.concatenate([days, hours])["at"], np.array([24, 1], "M8[h]"))
    with pytest.raises(ValueError, match="one dtype"):
        eql.concatenate([eql.write_store(tmp_path / "store", days), days])


def test_metadata_may_reorder_a_frame_s_categories(tmp_path):
    frame = pd.DataFrame({"c": pd.Categorical(["a", "b"])})
    metadata = {"categories": {"c": ["b", "a"]}}
    store = eql.write_store(tmp_path / "store", frame, metadata=metadata)
    assert eql.Dataloader(store, 2).batch(None, 0).data["c"].tolist() == [1, 0]
