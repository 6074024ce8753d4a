# mmea fit --recipe dual_amn --data.source DBP15K/zh_en --protocol paper
description: Dual-AMN, which reads the structure and its relations alone.
citation: >-
  Mao et al., Boosting the Speed of Entity Alignment 10x: Dual Attention Matching Network with Normalized Hard Sample
  Mining, WWW 2021.

width: 768  # six layers of 128, side by side
validate_every: 5
featurizers:
  structure: adjacency
encoders:
  structure: dual_attention
fusions:
  global: {use: concatenation, learned: false}
losses:
  hard_negatives: hard_negatives

stages:
  1: {epochs: 20, batch_size: 1024, optimiser: rmsprop, rate: 5.0e-3, warmup: 0, curve: constant, decay: 0, clip: null}
matcher: {use: csls, k: 10}
