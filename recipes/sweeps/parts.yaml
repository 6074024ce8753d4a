# mmea sweep parts --out runs/parts --data.source DIRECTORY
description: Every ablation and imputer of UMAEA, on one pair of graphs that keeps two fifths of its images.

settings: {protocol: paper, data.seed_ratio: 0.2, data.image_ratio: 0.4}
grid:
  seed: [0, 1, 2]
  recipe:
    umaea:
    wo_cmmi:
    wo_gmi:
    wo_ecia:
    wo_iir:
    wo_images:
    random_normal:
    zero: {recipe: random_normal, imputers.image: zero}
    mean: {recipe: random_normal, imputers.image: mean}
    neighbours: {recipe: random_normal, imputers.image: neighbours}
    mask: {recipe: random_normal, imputers.image: mask}
