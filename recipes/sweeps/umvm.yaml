# mmea sweep umvm --out runs/umvm
# One part of it: mmea sweep umvm --out runs/umvm --data ZH-EN --recipe '[umaea, mclea]'
# Add the runs without images, for its Tables 7 and 8 and the break-even ratio: --data.image_ratio 0
description: MMEA-UMVM, the UMAEA paper's benchmark of missing images (its Table 6), with and without iteration.

settings:
  protocol: paper
  data.image_ratio_of: entities  # for a seeded mask, where the published one is not at hand
grid:
  # The paper's text counts 97 splits, but its Table 6 lists these 96. 1 is the standard split, with every image.
  data:
    ZH-EN:
      data: {source: dbp15k/zh_en, seed_ratio: 0.3}
      grid: {data.image_ratio: [0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.45, 0.5, 0.55, 0.6, 0.7, 0.75, 1]}
    JA-EN:
      data: {source: dbp15k/ja_en, seed_ratio: 0.3}
      grid: {data.image_ratio: [0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.45, 0.5, 0.55, 0.6, 0.7, 1]}
    FR-EN:
      data: {source: dbp15k/fr_en, seed_ratio: 0.3}
      grid: {data.image_ratio: [0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.45, 0.5, 0.55, 0.6, 1]}
    EN-FR:
      data: {source: openea/en_fr, seed_ratio: 0.2}
      grid: &openea {data.image_ratio: [0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.45, 0.5, 0.55, 0.6, 0.7, 0.8, 0.9, 0.95, 1]}
    EN-DE:
      data: {source: openea/en_de, seed_ratio: 0.2}
      grid: *openea
    D-W-V1:
      data: {source: openea/d_w_v1, seed_ratio: 0.2}
      grid: *openea
    D-W-V2:
      data: {source: openea/d_w_v2, seed_ratio: 0.2}
      grid: *openea
  recipe:
    umaea:
    wo_cmmi:
    mclea:
    eva:
    msnea:
    umaea_iterative:
    wo_cmmi_iterative: {recipe: wo_cmmi, schedule: {use: iterative, checks: 5}}
    mclea_iterative: {recipe: mclea, schedule: iterative}
    eva_iterative: {recipe: eva, schedule: iterative}
    msnea_iterative: {recipe: msnea, schedule: iterative}
