# mmea sweep missing_images --out runs/mine --data.source DIRECTORY
description: Every method on one pair of graphs, as its images go missing or are wrong.

settings: {protocol: paper, data.seed_ratio: 0.2}
grid:
  seed: [0, 1, 2]
  data:
    right images:
      grid: {data.image_ratio: [0, 0.05, 0.2, 0.4, 0.6, 1]}
    wrong images: {data.image_ratio: 1, data.wrong_images: 0.3}
  recipe: [umaea, wo_cmmi, meaformer, mclea, eva, msnea, pmf, snag, evidence]
