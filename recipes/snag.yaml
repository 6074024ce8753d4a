# mmea fit --recipe snag --data.source DBP15K/zh_en --protocol paper
extends: umaea.yaml
description: SNAG, which is UMAEA's first stage with noise in its inputs.
citation: >-
  Chen et al., Noise-powered Multi-modal Knowledge Graph Representation Framework, COLING 2025.

imputers:
  image: random_normal
augmentations:
  structure: {use: gaussian_noise, chance: 0.1, amount: 0.35}
  relation: {use: gaussian_noise, chance: 0.2, amount: 0.7}
  attribute: {use: gaussian_noise, chance: 0.2, amount: 0.7}
  image: {use: gaussian_noise, chance: 0.2, amount: 0.7, real_only: true}
weightings:
  total: sum
stages:
  2-1: null
  2-2: null
