import re

import pytest
from synthetic_data import NON_IMAGE_INPUTS, build_rank_metrics, extract_svg_texts

import mmea
from mmea import MMEAError
from mmea.core.registry import Registry
from mmea.core.settings import dump_yaml, read_recipe, resolve_recipe_path

# Student's 97.5% quantiles for 1 and 2 degrees of freedom, from a printed table.
T_QUANTILE_DF1 = 12.7062047
T_QUANTILE_DF2 = 4.3026527


def read_published_block(recipe):
    return read_recipe(resolve_recipe_path(recipe, Registry()), Registry())["published"]


def test_means_and_intervals_in_every_format(sweep):
    sweep.add_runs("a_b", 0.5, 0.6, 0.7)
    sweep.add_runs("lone", 0.4, parameters=None, matcher="evidence", inputs=NON_IMAGE_INPUTS)
    sweep.build_report()
    assert sweep.read_table_rows(
        "paper-results", "Method", "Matcher", "Images", "Seeds", "Hits@1", "Hits@1 margin"
    ) == [
        ("a_b", "csls", "yes", 3, 0.6, T_QUANTILE_DF2 * 0.1 / 3**0.5),
        ("lone", "evidence", "no", 1, 0.4, ""),
    ]
    assert sweep.read_table_rows("paper-cost", "Parameters", "Seconds", "MRR") == [(1234567, 11, 0.8), ("", 10, 0.7)]
    assert "| a_b | csls | yes | 3 | **0.600** ± 0.248 |" in sweep.read_report_file("paper-results.md")
    assert r"a\_b & csls & yes & 3 & \textbf{0.600}\,{\scriptsize$\pm$0.248} &" in sweep.read_report_file(
        "paper-results.tex"
    )


def test_differences_pair_runs_with_same_seed_and_data(sweep):
    sweep.add_runs("full", 0.9, 0.3, 0.7)
    sweep.add_runs("less", 0.2, 0.59, 0.1, first_seed=1)  # seeds 1 and 2 are shared, and differ by -0.10 and -0.11
    sweep.add_runs("less", 0.5, 0.5, data={"name": "other"})
    sweep.add_runs("less", 0.5, 0.5, data={"mask": "published"})
    columns = "Method", "Baseline", "Seeds", "Delta Hits@1", "Delta Hits@1 margin"
    sweep.build_report()
    assert sweep.read_table_rows("paper-differences", *columns) == [("less", "full", 2, -0.105, T_QUANTILE_DF1 * 0.005)]
    assert "**-0.105** ± 0.064" in sweep.read_report_file("paper-differences.md")
    sweep.build_report(baseline="less")
    assert sweep.read_table_rows("paper-differences", *columns) == [("full", "less", 2, 0.105, T_QUANTILE_DF1 * 0.005)]
    with pytest.raises(MMEAError, match=r"--baseline: unknown method 'ful'\. Did you mean 'full'"):
        sweep.build_report(baseline="ful")


def test_baseline_has_same_schedule_when_first_run_failed(sweep):
    for seed in (0, 1):
        for recipe in ("full", "less"):
            for schedule in ("staged", "iterative"):
                run = sweep.add_runs(recipe, 0.5, first_seed=seed, point={"schedule": schedule})
                (run / "recipe.yaml").write_text(dump_yaml({"schedule": {"use": schedule}}))
    sweep.runs[0]["error"] = "no memory"
    sweep.build_report()
    assert sweep.read_table_rows("paper-differences", "Method", "Baseline") == [
        ("full (iterative)", "full"),
        ("less", "full"),
        ("less (iterative)", "full (iterative)"),
    ]
    sweep.build_report(baseline="less")
    assert ("full (iterative)", "less (iterative)") in sweep.read_table_rows("paper-differences", "Method", "Baseline")


def test_break_even_ratios(sweep):
    gains = {0: (0, 0), 0.1: (0, 0), 0.2: (0.01, 0.01), 0.4: (-0.02, 0), 0.6: (0.05, -0.01), None: (0.1, 0.11)}
    for ratio, (first, second) in gains.items():
        sweep.add_runs("dips", 0.3 + first, 0.6 + second, ratio=ratio)
        sweep.add_runs("falls", *[0.5 - 0.1 * (ratio != 0)] * 2, ratio=ratio)
        sweep.add_runs("blind", 0.5, 0.5, ratio=ratio, inputs=NON_IMAGE_INPUTS)
    for ratio in (0, 0.5):
        sweep.add_runs("dips", 0.3 + ratio, ratio=ratio, data={"name": "e"})
    sweep.build_report()
    assert sweep.read_table_rows("paper-break-even", "Data", "Method", "Break-even", "Ahead from", "Clearly from") == [
        ("d", "dips", 0.2, 0.6, 1),
        ("d", "falls", "never", "never", "never"),
        ("e", "dips", 0.5, 0.5, ""),
        ("Mean over the 2 data sets", "dips", 0.35, "", ""),
    ]


def test_breakdowns_weight_groups_by_link_count(sweep):
    def build_link_groups(**links_and_hits):
        return {label: {"links": links} | build_rank_metrics(hits) for label, (links, hits) in links_and_hits.items()}

    images, degree = (
        build_link_groups(both=(10, 0.9), one=(30, 0.5), neither=(60, 0.2)),
        build_link_groups(**{"16+": (5, 1), "4-7": (5, 0)}),
    )
    sweep.add_runs("a", 0.36, breakdown={"images": images, "degree": degree}, modality_weights={"image": 0.25})
    sweep.add_runs("b", 0.2, breakdown={"images": build_link_groups(neither=(100, 0.2))})
    sweep.build_report()
    assert sweep.read_table_rows("paper-by-images", "TS1", "TS2", "TS3", "TS4", "TS5") == [
        (0.9, 24 / 40, 0.5, 27 / 90, 0.2),
        ("", "", "", 0.2, 0.2),
    ]
    assert "| Degree 4-7 | Degree 16+ |" in sweep.read_report_file("paper-by-degree.md")
    assert sweep.read_table_rows("paper-by-degree", "Method", "Degree 4-7", "Degree 16+") == [("a", 0, 1)]
    assert sweep.read_table_rows("paper-weights", "Method", "image") == [("a", 0.25)]


def test_wrong_images_are_paired_with_clean_runs_by_seed(sweep):
    sweep.add_runs("a", 0.8, 0.6, 0.1, ratio=0.4)
    sweep.add_runs("a", 0.9, ratio=0.6)
    sweep.add_runs("a", 0.7, 0.4, ratio=0.4, wrong=0.3)
    sweep.build_report()
    columns = "Image ratio", "Wrong images", "Hits@1 with none", "Hits@1", "Delta Hits@1"
    assert sweep.read_table_rows("paper-wrong-images", *columns) == [(0.4, 0.3, 0.7, 0.55, -0.15)]
    assert "30%" in extract_svg_texts(sweep.read_report_file("paper-wrong-images.svg"))


def test_curve_coordinates_match_means(sweep):
    for ratio, hits in {None: 0.8, 0: 0.4, 0.25: 0.2}.items():
        sweep.add_runs("a", hits - 0.01, hits + 0.01, ratio=ratio)
    sweep.build_report()
    line = re.search(r'<path d="M ([^"]*)" clip-path[^>]*stroke: #0b62b0', sweep.read_report_file("paper-curves.svg"))[
        1
    ]
    x0, y0, x1, y1, x2, y2 = map(float, re.findall(r"[\d.]+", line))
    assert ((x1 - x0) / (x2 - x0), (y1 - y0) / (y2 - y0)) == pytest.approx((0.25, -0.5), abs=1e-4)


def test_protocols_and_text_inputs_have_separate_tables(sweep):
    sweep.add_runs("a", 0.1)
    sweep.add_runs("a", 0.2, protocol="strict")
    sweep.add_runs("b", 0.3, inputs=[*NON_IMAGE_INPUTS, "names"])
    sweep.add_runs("c", 0.4, inputs=[*NON_IMAGE_INPUTS, "names", "attribute values"])
    names = [name for name in sweep.build_report().tables if name.endswith(("results", "differences"))]
    assert {name: sweep.read_table_rows(name, "Hits@1") for name in names} == {
        "paper-results": [(0.1,)],
        "strict-results": [(0.2,)],
        "paper-names-results": [(0.3,)],
        "paper-attribute-values-names-results": [(0.4,)],
    }


def test_extra_axes_and_same_named_sources_get_distinct_labels(sweep):
    for source in ("x/d", "y/d"):
        for temperature in (0.1, None):
            sweep.add_runs("a", 0.5, 0.6, point={"data.source": source, "losses.heat": temperature, "width": 300})
    sweep.build_report()
    assert sweep.read_table_rows("paper-results", "Data", "Method", "Seeds") == [
        (source, f"a (losses.heat={temperature})", 2) for source in ("x/d", "y/d") for temperature in ("0.1", "null")
    ]


@pytest.mark.parametrize(
    ("recipe", "changes", "expected"),
    [
        ("eva", {}, [("EVA (paper)", 0.683, 0.762)]),  # Table 2
        ("eva", {"ratio": 0.7829}, [("EVA (paper)", 0.683, 0.762)]),
        ("eva", {"ratio": 0.4}, [("EVA (paper)", 0.623, 0.714)]),  # Table 1
        ("eva", {"ratio": 0.4, "inputs": NON_IMAGE_INPUTS}, [("EVA (paper)", 0.629, 0.719)]),  # Table 7
        ("eva_iterative", {}, [("EVA, iterative (paper)", 0.750, 0.810)]),
        ("eva_iterative", {"ratio": 0.4}, []),
        ("eva", {"data": {"name": "OEA_D_W_15K_V2", "seed_ratio": 0.2}}, [("EVA (paper)", 0.890, 0.922)]),  # Table 3
        ("eva", {"data": {"name": "zh_en", "seed_ratio": 0.2}}, []),
        ("eva", {"data": {"name": "demo"}}, []),
        ("eva", {"ratio": 0.3}, []),
        ("eva", {"wrong": 0.3}, []),
        ("eva", {"protocol": "strict"}, []),
        ("eva", {"inputs": [*NON_IMAGE_INPUTS, "names"]}, []),
        ("eva", {"inputs": ["structure", "images"]}, []),
    ],
)
def test_published_metrics_appear_only_with_comparable_runs(sweep, recipe, changes, expected, monkeypatch):
    monkeypatch.setattr("mmea.studies.reports.figures.render_svg", lambda *_: "")
    sweep.add_runs(recipe, 0.5, **{"data": {"name": "zh_en"}, "published": read_published_block("eva")} | changes)
    name = next(name for name in sweep.build_report().tables if name.endswith("results"))
    assert [
        row[1:] for row in sweep.read_table_rows(name, "Source", "Method", "Hits@1", "MRR") if row[0] == "paper"
    ] == expected
    assert ("Chen et al." in sweep.read_report_file(f"{name}.tex")) == bool(expected)


def test_published_image_ratio_is_fraction_of_entities(sweep):
    for name, seed_ratio in (("ja_en", 0.3), ("OEA_EN_FR_15K_V1", 0.2)):  # only in the second have all an image
        run = sweep.add_runs(
            "a", 0.5, ratio=0.4, data={"name": name, "seed_ratio": seed_ratio}, published=read_published_block("umaea")
        )
        (run / "recipe.yaml").write_text(dump_yaml({"data": {"image_ratio_of": "images"}}))
    sweep.build_report()
    published_rows = [
        row
        for row in sweep.read_table_rows("paper-cost", "Source", "Data", "Parameters", "Seconds")
        if row[0] == "paper"
    ]
    assert published_rows == [("paper", "OEA_EN_FR_15K_V1", 11.26e6, 23.1 * 60)]  # Table 4


def test_published_mean_break_even_requires_all_datasets(sweep, monkeypatch):
    monkeypatch.setattr("mmea.studies.reports.figures.render_svg", lambda *_: "")
    block, is_shown = read_published_block("mclea"), []
    for row in block["tables"][0]["rows"]:
        name, seed_ratio, *_ = row.split()
        for ratio in (0, 0.5):
            sweep.add_runs(
                "a", 0.1 + ratio, ratio=ratio, data={"name": name, "seed_ratio": float(seed_ratio)}, published=block
            )
        sweep.build_report()
        is_shown.append(("MCLEA (paper)", 0.636) in sweep.read_table_rows("paper-break-even", "Method", "Break-even"))
    assert is_shown == [False] * 6 + [True]


@pytest.mark.parametrize("recipe", mmea.recipes())
def test_builtin_published_metrics_are_valid(recipe):
    from mmea.studies.reports.published import read_publication

    if block := read_recipe(resolve_recipe_path(recipe, Registry()), Registry()).get("published"):
        for metrics in read_publication(block).metrics.values():
            assert 0 < metrics["hits@1"] <= metrics.get("mrr", metrics["hits@1"]) < metrics.get("hits@10", 1)


def test_malformed_published_block_is_skipped_with_warning(sweep, caplog):
    sweep.add_runs("a", 0.5, published={"method": "Odd", "tables": [{"columns": "mrr"}]})
    sweep.add_runs("b", 0.5, published={"note": "free text"})
    assert sweep.build_report().runs == 2
    assert "'Odd'" in caplog.text


@pytest.mark.parametrize("baseline", [None, "plain"])
def test_baseline_is_paired_within_each_level_of_a_second_axis(sweep, baseline, monkeypatch):
    monkeypatch.setattr("mmea.studies.reports.figures.render_svg", lambda *_: "")
    for recipe, noise, hits in [("plain", 0, 0.8), ("plain", 0.4, 0.5), ("new", 0, 0.81), ("new", 0.4, 0.58)]:
        sweep.add_runs(recipe, hits, point={"noise": noise})
    sweep.add_runs("new", 0.1, point={"noise": 0.9})
    sweep.build_report(baseline=baseline)
    assert sweep.read_table_rows("paper-differences", "Method", "Baseline", "Delta Hits@1") == [
        ("new (noise=0)", "plain (noise=0)", 0.01),
        ("new (noise=0.4)", "plain (noise=0.4)", 0.08),
    ]


@pytest.mark.parametrize("baseline", [None, "off", "loss=off"])
def test_axis_label_is_a_baseline_within_each_level_of_the_other_axes(sweep, baseline, monkeypatch):
    monkeypatch.setattr("mmea.studies.reports.figures.render_svg", lambda *_: "")
    for loss, width, hits in [("off", 8, 0.2), ("off", 16, 0.5), ("on", 8, 0.3), ("on", 16, 0.7)]:
        sweep.add_runs("a", hits, point={"loss": loss, "width": width})
    sweep.build_report(baseline=baseline)
    assert sweep.read_table_rows("paper-differences", "Baseline", "Delta Hits@1") == [
        ("a (loss=off, width=8)", 0.1),
        ("a (loss=off, width=16)", 0.2),
    ]


def test_runs_on_different_graphs_are_not_paired(sweep):
    sweep.add_runs("plain", 0.8, data={"checksum": "1"})
    sweep.add_runs("new", 0.5, data={"checksum": "2"})
    assert "paper-differences" not in sweep.build_report().tables
