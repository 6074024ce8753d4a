"""Register the DBP15K, OpenEA and MMKG data sets, with the directory layout of the UMAEA benchmark archive."""

import mmea
from mmea_datasets.blobs import BLOB_IDS

GITHUB_RAW_URL = "https://raw.githubusercontent.com"
MCLEA_URL = f"{GITHUB_RAW_URL}/lzxlin/MCLEA/6946d433a8bab2a1a7d8c88af046d74efa72f7b0/data/DBP15K"
DH_MEA_URL = f"{GITHUB_RAW_URL}/wen2stronger/DH-MEA/02881e25f90559ba7e646a36d12acfc75713fd79/datasets"
IMAGE_INSTRUCTIONS = (
    "Image vectors cannot be fetched. They are in the MMEA-UMVM archive (6 GB) that https://github.com/zjukg/UMAEA "
    "links to. Copy its mmkg/pkls and mmkg/OpenEA/pkl to the paths above; they also contain the published masks."
)
DBPEDIA_LICENCE = "CC BY-SA 3.0 (DBpedia)"
DBPEDIA_WIKIDATA_LICENCE = "CC BY-SA 3.0 (DBpedia), CC0 (Wikidata)"
MAX_FILE_BYTES = 10**8


@mmea.hookimpl
def mmea_datasets() -> dict[str, mmea.Published]:
    """Return the published data sets by name."""
    return {
        "dbp15k/zh_en": _define_dbp15k("zh_en", "Chinese and English DBpedia"),
        "dbp15k/ja_en": _define_dbp15k("ja_en", "Japanese and English DBpedia"),
        "dbp15k/fr_en": _define_dbp15k("fr_en", "French and English DBpedia"),
        "openea/en_fr": _define_openea("OEA_EN_FR_15K_V1", "English and French DBpedia", DBPEDIA_LICENCE),
        "openea/en_de": _define_openea("OEA_EN_DE_15K_V1", "English and German DBpedia", DBPEDIA_LICENCE),
        "openea/d_w_v1": _define_openea("OEA_D_W_15K_V1", "DBpedia and Wikidata, sparse", DBPEDIA_WIKIDATA_LICENCE),
        "openea/d_w_v2": _define_openea("OEA_D_W_15K_V2", "DBpedia and Wikidata, dense", DBPEDIA_WIKIDATA_LICENCE),
        "mmkg/db15k": _define_mmkg("DB15K", "Freebase and DBpedia", DBPEDIA_LICENCE, "FBDB15K"),
        "mmkg/yago15k": _define_mmkg("YAGO15K", "Freebase and YAGO", "CC BY 3.0 (YAGO)", "FBYG15K"),
    }


def _define_download(base_url: str, directory: str, file_name: str) -> mmea.Download:
    checksum = f"git:{BLOB_IDS[directory][file_name]}"
    return mmea.Download(f"{base_url}/{directory}/{file_name}", checksum, max_bytes=MAX_FILE_BYTES)


def _define_dbp15k(pair_name: str, description: str) -> mmea.Published:
    paths = [(pair_name, file_name) for file_name in BLOB_IDS[pair_name]]
    paths.append(("translated_ent_name", f"dbp_{pair_name}.json"))
    return mmea.Published(
        description=description,
        folder=f"DBP15K/{pair_name}",
        files={f"DBP15K/{directory}/{name}": _define_download(MCLEA_URL, directory, name) for directory, name in paths},
        credit="Sun, Hu and Li (2017), as in lzxlin/MCLEA",
        licence=DBPEDIA_LICENCE,
        seed_ratio=0.3,
        images=f"pkls/{pair_name}_GA_id_img_feature_dict.pkl",
        images_from=IMAGE_INSTRUCTIONS,
    )


def _define_openea(pair_name: str, description: str, licence: str) -> mmea.Published:
    # DH-MEA's ref_ent_ids contains all links. The benchmark's name for that file is ill_ent_ids.
    downloads = {
        f"OpenEA/{pair_name}/{file_name.replace('ref_', 'ill_')}": _define_download(DH_MEA_URL, pair_name, file_name)
        for file_name in BLOB_IDS[pair_name]
    }
    return mmea.Published(
        description=description,
        folder=f"OpenEA/{pair_name}",
        files=downloads,
        credit="Sun et al. (2020) and Li et al. (2023), as in wen2stronger/DH-MEA",
        licence=licence,
        seed_ratio=0.2,
        also_called=(pair_name.removeprefix("OEA_"),),
        images=f"OpenEA/pkl/{pair_name}_id_img_feature_dict.pkl",
        images_from=IMAGE_INSTRUCTIONS,
    )


def _define_mmkg(graph_name: str, description: str, licence: str, abbreviation: str) -> mmea.Published:
    return mmea.Published(
        description=description,
        folder=f"mmkb/{graph_name}",
        files={},
        files_from="Clone https://github.com/mniepert/mmkb to its subdirectory mmkb.",
        credit="Liu et al. (2019)",
        licence=f"BSD 3-Clause, CC BY (Freebase), {licence}",
        seed_ratio=0.2,
        also_called=(f"FB15K-{graph_name}", f"{graph_name}-FB15K", abbreviation),
        images=f"mmkb/{graph_name}/{graph_name}_ImageData.h5",
        images_from="MMKG is not fetched. Clone https://github.com/mniepert/mmkb to mmkb, and put each of the three "
        ".h5 files that its README links to in the directory of its graph.",
    )
