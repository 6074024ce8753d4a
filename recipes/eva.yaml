# mmea fit --recipe eva --data.source DBP15K/zh_en --protocol paper
description: EVA, which trains each modality apart and learns only the weights that join them.
citation: Liu et al., Visual Pivoting for (Unsupervised) Entity Alignment, AAAI 2021.

width: 300
featurizers:
  structure: adjacency
  relation: relation_bag
  attribute: attribute_bag
  image: images
  name: name_ngrams  # off until it has an encoder: --encoders.name '{use: linear, unit: true}'
encoders:
  structure: gcn
  relation: {use: linear, start: xavier}
  attribute: {use: linear, start: xavier}
  image: {use: linear, start: xavier, unit: true}
imputers:
  image: random_normal

fusions:
  global: {use: concatenation, detached: true}
losses:
  joint: {use: nca, view: joint, alpha: 15}
  modalities: {use: nca, view: embedding, alpha: 15, alphas: {structure: 5}}

stages:
  1: {epochs: 500, batch_size: 3500, rate: 5.0e-4}
matcher: {use: csls, k: 3}

published:  # docs/report.md gives the layout
  method: EVA
  source: Chen et al., ISWC 2023 (the epoch is chosen on the test links; times are from an RTX 3090 Ti)
  protocol: paper
  inputs: [attribute types, relations, structure]
  pictured: {zh_en: 0.7829, ja_en: 0.7032, fr_en: 0.6758}
  tables:
    - schedule: staged
      columns: hits@1/hits@10/mrr at 0 0.05 0.2 0.4 0.6 1
      break_even: 0.4643
      rows:
        - zh_en 0.3 .629/.882/.719 .623/.878/.715 .624/.878/.716 .623/.875/.714 .625/.876/.717 .683/.906/.762
        - ja_en 0.3 .627/.879/.714 .615/.877/.708 .616/.877/.710 .616/.878/.711 .624/.881/.716 .669/.904/.752
        - fr_en 0.3 .626/.896/.722 .624/.895/.720 .624/.895/.720 .626/.898/.721 .634/.900/.728 .686/.928/.771
        - OEA_EN_FR_15K_V1 0.2 .525/.827/.631 .528/.833/.634 .533/.835/.638 .539/.835/.642 .547/.830/.647 .785/.932/.836
        - OEA_EN_DE_15K_V1 0.2 .721/.918/.790 .717/.917/.787 .718/.918/.788 .721/.920/.791 .734/.921/.800 .922/.983/.945
        - OEA_D_W_15K_V1 0.2 .579/.809/.662 .570/.801/.653 .575/.806/.658 .567/.797/.650 .595/.811/.673 .858/.946/.891
        - OEA_D_W_15K_V2 0.2 .775/.952/.839 .775/.952/.839 .767/.947/.832 .773/.950/.837 .788/.954/.848 .890/.981/.922
    - schedule: iterative
      columns: hits@1/hits@10/mrr at 0 1
      rows:
        - zh_en 0.3 .696/.907/.774 .750/.912/.810
        - ja_en 0.3 .695/.908/.772 .741/.921/.807
        - fr_en 0.3 .708/.930/.790 .765/.944/.831
        - OEA_EN_FR_15K_V1 0.2 .602/.873/.699 .849/.974/.896
        - OEA_EN_DE_15K_V1 0.2 .770/.936/.829 .956/.985/.968
        - OEA_D_W_15K_V1 0.2 .658/.861/.734 .915/.986/.942
        - OEA_D_W_15K_V2 0.2 .848/.980/.899 .925/.996/.951
    - schedule: staged
      columns: million_parameters/minutes at 0.4
      rows: [ja_en 0.3 13.27/30.9, fr_en 0.3 13.29/30.8, OEA_EN_FR_15K_V1 0.2 9.81/17.8]
