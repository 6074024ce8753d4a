"""The reader of the id-coded layout."""

import json
import os
import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mmea import MMEAError
from mmea.core.registry import Registry
from mmea.datasets.loader import Data
from mmea_formats.benchmarks.id_coded import IdCoded

DATASET_FILES = {
    "ent_ids_1": "0\tZürich\n2\t007\n4\tNA\n",
    "ent_ids_2": "1\tzurich\n3\tbond\n5\tNA\n",
    "triples_1": "0\t0\t2\n2\t1\t4\n",
    "triples_2": "1\t2\t3\n3\t2\t5\n",
    "ill_ent_ids": "0\t1\n2\t3\n4\t5\n",
    "training_attrs_1": "Zürich\tarea\tmayor\n007\n",
    "training_attrs_2": "bond\tborn\n",
}
fast_property_test = settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def write_dataset(directory, **changes):
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in (DATASET_FILES | changes).items():
        if content is not None:
            (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def get_link_identifiers(data, links):
    return sorted(
        (data.pair.left.entities[left_row], data.pair.right.entities[right_row])
        for left_row, right_row in links.tolist()
    )


def write_pickle(path, content, protocol=4):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(content, protocol))
    return path


def test_reads_identifiers_triples_and_attributes(tmp_path):
    data = IdCoded().read(write_dataset(tmp_path))
    left = data.pair.left
    assert get_link_identifiers(data, data.links) == [("007", "bond"), ("NA", "NA"), ("Zürich", "zurich")]
    triples = {
        (left.entities[head], left.relations[relation], left.entities[tail])
        for head, relation, tail in left.triples.tolist()
    }
    assert triples == {("Zürich", "0", "007"), ("007", "1", "NA")}
    facts = {(left.entities[entity], left.attributes[attribute]) for entity, attribute in left.facts.tolist()}
    assert facts == {("Zürich", "area"), ("Zürich", "mayor")}
    assert left.names is None


@pytest.mark.parametrize("suffix", ["ent_ids", "pairs"])
def test_split_in_a_subdirectory_without_identifiers(tmp_path, suffix, caplog):
    absent = dict.fromkeys(name for name in DATASET_FILES if not name.startswith("triples"))
    write_dataset(tmp_path / "0_3", **absent, **{f"sup_{suffix}": "0\t1\n", f"ref_{suffix}": "2\t3\n8\t5\n"})
    data = IdCoded().read(tmp_path)
    assert get_link_identifiers(data, data.links.train) == [("0", "1")]
    assert get_link_identifiers(data, data.links.test) == [("2", "3"), ("8", "5")]
    assert "line 2: '8' is not in triples_1" in caplog.text


def test_repeated_attributes_count_once_and_a_side_may_have_none(tmp_path):
    left, right = (
        IdCoded().read(write_dataset(tmp_path, training_attrs_1="NA\tb\ta\tb\n", training_attrs_2="NA\n")).pair.graphs
    )
    assert left.attributes.gather(left.facts[:, 1]).to_list() == ["a", "b"] and right.facts.shape == (0, 2)


def test_several_subdirectories_are_ambiguous(tmp_path):
    write_dataset(tmp_path / "0_2")
    write_dataset(tmp_path / "0_3")
    with pytest.raises(MMEAError, match=r"Name one: .*0_2, .*0_3"):
        IdCoded().read(tmp_path)


@fast_property_test
@given(st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\t\n"]), st.sampled_from(["", "\ufeff"]), st.sampled_from("\t ,;"))
def test_newlines_bom_and_separators_give_the_same_dataset(tmp_path, newline, byte_order_mark, separator):
    reformatted_files = {
        name: byte_order_mark
        + (text.replace("\t", separator) if name[:3] in ("tri", "ill") else text).replace("\n", newline)
        for name, text in DATASET_FILES.items()
    }
    clean, reformatted = (
        IdCoded().read(write_dataset(tmp_path / "a")),
        IdCoded().read(write_dataset(tmp_path / "b", **reformatted_files)),
    )
    assert clean.pair.fingerprint() == reformatted.pair.fingerprint()
    assert np.array_equal(clean.links, reformatted.links)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"triples_2": None}, "triples_2: cannot be read"),
        ({"ent_ids_2": None}, "ent_ids_2: cannot be read"),
        ({"ill_ent_ids": None}, "has no links"),
        ({"triples_1": "\n"}, "triples_1: is empty"),
        ({"triples_1": "0\t0\t2\n\n2\t1"}, "triples_1, line 3: expected the ids of head, relation, tail"),
        ({"triples_1": "0\t0\t2\n2\t1\t5\n"}, "triples_1, line 2: the id '5' is not in ent_ids_1"),
        ({"ill_ent_ids": "0\t1\n2\t9\n"}, "ill_ent_ids, line 2: the id '9' is not in ent_ids_2"),
        ({"ent_ids_1": "0\ta\n0\tb\n"}, "ent_ids_1, line 2: the id '0' is listed a second time"),
        ({"ent_ids_1": b"0\ta\n2\t\xfc\n"}, "ent_ids_1, line 2: is not UTF-8"),
        ({"training_attrs_2": "bond,born\n"}, "training_attrs_2, line 1: .* between tabs"),
        ({"sup_pairs": "0\t1\n", "ref_pairs": "2\t3\n0\t1\n"}, "ref_pairs, line 2: .* is in sup_pairs as well"),
    ],
)
def test_invalid_file_error_names_the_cause(tmp_path, changes, message):
    with pytest.raises(MMEAError, match=message):
        IdCoded().read(write_dataset(tmp_path, **changes))


def test_repeated_and_competing_links_are_reported(tmp_path, caplog):
    data = IdCoded().read(write_dataset(tmp_path, ill_ent_ids="0\t1\n0\t1\n0\t3\n"))
    assert get_link_identifiers(data, data.links) == [("Zürich", "bond"), ("Zürich", "zurich")]
    assert "line 2: the link of 'Zürich' and 'zurich' is repeated" in caplog.text
    assert "line 3: 'Zürich' has a second link" in caplog.text


@fast_property_test
@given(st.sampled_from(sorted(DATASET_FILES)), st.binary(max_size=30) | st.text("0125\t\n {}", max_size=30))
def test_arbitrary_content_is_parsed_or_rejected_with_its_path(tmp_path, name, content):
    try:
        assert len(IdCoded().read(write_dataset(tmp_path, **{name: content})).links)
    except MMEAError as error:
        assert name in str(error) or name.startswith("ent_ids")


@pytest.mark.parametrize("protocol", range(6))
def test_vectors_of_every_pickle_protocol(tmp_path, protocol):
    content = {np.int64(0): np.array([1, 2], ">f8"), 3: np.array([[3, 4]], np.float16), 5: [5, 6.0]}
    path = write_pickle(write_dataset(tmp_path) / "id_img_feature_dict.pkl", content, protocol)
    if protocol < 4:  # names have no length prefix here, so this is exactly numpy 1.x's output
        path.write_bytes(path.read_bytes().replace(b"numpy._core", b"numpy.core"))
    vectors_by_entity = {
        graph.entities[int(row)]: graph.images.values[row].tolist()
        for graph in IdCoded().read(tmp_path).pair.graphs
        for row in np.flatnonzero(graph.images.present)
    }
    assert vectors_by_entity == {"Zürich": [1, 2], "bond": [3, 4], "NA": [5, 6]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({0: np.ones(2), 1: np.ones(3)}, "id 1 is 3 wide, and those before it 2"),
        ({0: np.ones(2), 1: np.array([1, np.nan])}, "id 1 holds NaN"),
        ({0: np.array([1, "a"], object)}, "not of numbers"),
        ({0: np.ones((2, 2))}, "id 0 is not a vector"),
        ({"a": np.ones(2)}, "a key is not an id"),
        ({99: np.ones(2)}, "none of its ids"),
        ([np.ones(2)], "expected a dictionary"),
    ],
)
def test_invalid_vectors_are_rejected(tmp_path, content, message):
    with pytest.raises(MMEAError, match=message):
        IdCoded(images=str(write_pickle(tmp_path / "x.pkl", content))).read(write_dataset(tmp_path))


def test_pickle_executes_no_code(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_pickle(write_dataset(tmp_path) / "id_img_feature_dict.pkl", {0: DirectoryCreator()})
    with pytest.raises(MMEAError, match=r"it would run '\w+.mkdir'"):
        IdCoded().read(tmp_path)
    assert not (tmp_path / "ran").exists()


@fast_property_test
@given(st.integers(0, 150))
def test_truncated_pickle_is_rejected(tmp_path, length):
    (write_dataset(tmp_path) / "id_img_feature_dict.pkl").write_bytes(pickle.dumps({0: np.ones(8)})[:length])
    with pytest.raises(MMEAError, match="is not a readable pickle"):
        IdCoded().read(tmp_path)


@pytest.mark.parametrize(
    ("graphs", "vectors"),
    [
        ("DBP15K/zh_en", "pkls/zh_en_GA"),
        ("OpenEA/OEA_D_W_15K_V1", "OpenEA/pkl/OEA_D_W_15K_V1"),
        ("FBDB15K/norm", "pkls/FBDB15K"),
    ],
)
def test_published_masks_are_found_in_the_archive(tmp_path, graphs, vectors):
    write_pickle(tmp_path / f"{vectors}_id_img_feature_dict.pkl", {key: np.ones(2) for key in range(6)})
    write_pickle(tmp_path / f"{vectors}_id_img_feature_dict_0.4.pkl", {key: np.ones(2) for key in range(2)})
    directory = write_dataset(tmp_path / graphs)
    datasets = [IdCoded().read(directory, ratio) for ratio in (None, 0.4, 0.5)]
    assert [(data.pair.left.images.present.sum(), data.masked) for data in datasets] == [
        (3, False),
        (1, True),
        (3, False),
    ]


def test_translated_names_are_read(tmp_path):
    path = tmp_path / "translated_ent_name" / "dbp_zh_en.json"
    path.parent.mkdir()
    path.write_text(json.dumps([[2, ["james", "bond"]], [0, []]]))
    left = IdCoded().read(write_dataset(tmp_path / "zh_en")).pair.left
    assert dict(zip(left.entities, left.names, strict=True)) == {"007": "james bond", "NA": None, "Zürich": None}
    path.write_text("[[2,\n")
    with pytest.raises(MMEAError, match=r"dbp_zh_en.json, line 2: is not JSON"):
        IdCoded().read(tmp_path / "zh_en")


@pytest.mark.parametrize(
    ("directory", "sizes", "links"),
    [
        ("DBP15K/zh_en", (19388, 19572), 15000),
        ("OpenEA/OEA_EN_FR_15K_V1", (15000, 15000), 15000),
        ("D_Y_15K_V1", (15000, 15000), 15000),
        ("ContEA_FR_EN", (94451, 142234), 43182),
        ("emoji", (4605, 3171), 1911),
        ("emoji_ids", (4605, 3171), 1911),
    ],
)
def test_real_data_has_the_expected_counts(real_data_directory, directory, sizes, links):
    pair, split = Data(source=str(real_data_directory / directory)).load(Registry(), 0, "strict")
    assert (pair.sizes, len(split.known) + len(split.test)) == (sizes, links)
