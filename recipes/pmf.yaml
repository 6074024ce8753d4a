# mmea fit --recipe pmf --data.source DBP15K/zh_en --protocol paper
description: PMF, which freezes each entity's irrelevant modalities and ties the others together.
citation: Huang et al., Progressively Modality Freezing for Multi-Modal Entity Alignment, ACL 2024.

width: 300
featurizers:
  structure: adjacency
  relation: relation_bag
  attribute: attribute_bag
  image: images
  name: name_ngrams  # off until it has an encoder: --encoders.name '{use: linear, unit: true}'
encoders:
  structure: gat
  relation: linear
  attribute: linear
  image: {use: linear, unit: true}

fusions:
  gates: freezing
losses:
  joint: {use: info_nce, view: joint, temperature: 0.05}
  gated: {use: gated, weighting: modalities}
  cross_modal: {use: cross_modal, weighting: pairs}
weightings:
  modalities: uncertainty
  pairs: uncertainty

stages:
  1: {epochs: 50, rate: 1.0e-3, clip: 1.1, weighting_boost: 1, without: [losses.cross_modal]}
  2:
    epochs: 50
    rate: 1.0e-3
    clip: 1.1
    weighting_boost: 1
    passes:
      links: {use: links, losses: [joint, gated]}
      entities: {use: entities, losses: [cross_modal], steps: 5}  # as many as the release takes on DBP15K
matcher: {use: csls, k: 3, times: 2}

published:  # docs/report.md gives the layout
  method: PMF
  source: Huang et al., ACL 2024, Table 1 (the epoch is chosen on the test links)
  protocol: paper
  inputs: [attribute types, relations, structure]
  tables:
    - schedule: staged
      columns: hits@1/mrr at 1
      rows:
        - zh_en 0.3 .835/.884
        - ja_en 0.3 .835/.885
        - fr_en 0.3 .850/.898
        - DB15K 0.2 .539/.620
        - YAGO15K 0.2 .459/.539
