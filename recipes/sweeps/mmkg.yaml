# mmea sweep mmkg --out runs/mmkg
# On a copy of your own: mmea sweep mmkg --out runs/mmkg --data.source DIRECTORY
description: Every method on MMKG's two pairs, at the three usual shares of seeds.

settings: {protocol: paper}
grid:
  data.source: [mmkg/db15k, mmkg/yago15k]
  data.seed_ratio: [0.2, 0.5, 0.8]
  recipe: [umaea, umaea_fast, pmf, snag, meaformer, mclea, eva, msnea_native, dual_amn]
