"""The reader of the OpenEA layout."""

import pytest

from mmea import MMEAError
from mmea_formats.benchmarks.openea import OpenEA

DATASET_FILES = {
    "rel_triples_1": "a\tnear\tb\nb\tnear\tc\n",
    "rel_triples_2": "a\tp\ty\ny\tp\tz\n",
    "attr_triples_1": 'a\trdfs:label\t"Ann"@en\nd\tage\t"7"^^<http://x/int>\nb\tnote\tsays "hi"\tand more\n',
    "attr_triples_2": "y\tnickname\tWhy\n",
    "ent_links": "a\ta\nb\ty\nc\tz\n",
}


def write_dataset(directory, changes=()):
    for name, content in (DATASET_FILES | dict(changes)).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)
    return directory


def test_literals_become_values_and_names(tmp_path):
    left, right = OpenEA().read(write_dataset(tmp_path)).pair.graphs
    values = dict(zip(left.entities.gather(left.facts[:, 0]), left.values, strict=True))
    assert values == {"a": "Ann", "d": "7", "b": 'says "hi"\tand more'}
    assert dict(zip(left.entities, left.names, strict=True)) == {"a": "Ann", "b": None, "c": None, "d": None}
    assert right.names is None


def test_fold_selects_the_split(tmp_path):
    links = {"train": "b\ty", "valid": "a\ta", "test": "c\tz"}
    write_dataset(tmp_path, {f"721_5fold/2/{part}_links": text for part, text in links.items()})
    data = OpenEA(fold=2).read(tmp_path)
    parts = (data.links.train, data.links.valid, data.links.test)
    assert [data.pair.left.entities.gather(part[:, 0]).item() for part in parts] == ["b", "a", "c"]
    with pytest.raises(MMEAError, match="Folds present: 2"):
        OpenEA(fold=3).read(tmp_path)


def test_image_file_name_is_unicode_normalized(tmp_path):
    files = {"rel_triples_1": "a\tnear\tb\nb\tnear\tc\nc\tnear\tcaf\u00e9\n", "images_1/cafe\u0301.png": ""}
    left = OpenEA().read(write_dataset(tmp_path, files)).pair.left
    assert [left.entities[row] for row in left.image_files] == ["caf\u00e9"]


def test_image_files_are_matched_by_identifier(tmp_path, caplog):
    names = ["a.png", "a_2.JPG", "b/front.png", "nobody.png", "c.txt", "._c.png"]
    left = OpenEA().read(write_dataset(tmp_path, {f"images_1/{name}": "" for name in names})).pair.left
    files_by_entity = {left.entities[row]: [path.name for path in paths] for row, paths in left.image_files.items()}
    assert files_by_entity == {"a": ["a.png", "a_2.JPG"], "b": ["front.png"]}
    assert "1 images are named after no entity, such as nobody.png" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ent_links": "a\ta\nb\tq\n"}, "ent_links, line 2: 'q' is not an entity of the right graph"),
        ({"rel_triples_1": "a\tnear\tb\nb\tnear\n"}, "rel_triples_1, line 2: expected head, relation, tail"),
        ({"rel_triples_1": "a\tnear\tb\tc\n"}, "rel_triples_1, line 1: expected head, relation, tail"),
        ({"attr_triples_2": "y,name,Why\n"}, "attr_triples_2, line 1: expected .* with tabs between"),
    ],
)
def test_invalid_file_error_names_the_cause(tmp_path, changes, message):
    with pytest.raises(MMEAError, match=message):
        OpenEA().read(write_dataset(tmp_path, changes))
