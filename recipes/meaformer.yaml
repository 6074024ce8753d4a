# mmea fit --recipe meaformer --data.source DBP15K/zh_en --protocol paper
extends: mclea.yaml
description: MEAformer, which weighs each entity's modalities by the attention that they receive.
citation: >-
  Chen et al., MEAformer: Multi-modal Entity Alignment Transformer for Meta Modality Hybrid, ACM Multimedia 2023.

fusions:
  global: null
  entity: {use: transformer, joint: true}
losses:
  inter_modal: null
  hidden: {use: info_nce, view: hidden, weighting: intra_modal}
weightings:
  inter_modal: null

stages:
  # The release's 250 epochs, stopped early as it does. Run to the end, attention settles on the structure, which
  # overfits the training links.
  1: {epochs: 64, horizon: 3.9}

published:  # docs/report.md gives the layout
  method: MEAformer
  source: Chen et al., ISWC 2023 (the epoch is chosen on the test links; times are from an RTX 3090 Ti)
  protocol: paper
  inputs: [attribute types, relations, structure]
  tables:
    - schedule: staged
      columns: hits@1/hits@10/mrr at 0
      rows:
        - zh_en 0.3 .708/.925/.787
        - ja_en 0.3 .699/.934/.785
        - fr_en 0.3 .722/.947/.805
        - OEA_EN_FR_15K_V1 0.2 .604/.895/.708
        - OEA_EN_DE_15K_V1 0.2 .754/.937/.818
        - OEA_D_W_15K_V1 0.2 .645/.878/.729
        - OEA_D_W_15K_V2 0.2 .839/.982/.892
    - schedule: iterative
      columns: hits@1/hits@10/mrr at 0
      rows:
        - zh_en 0.3 .775/.940/.837
        - ja_en 0.3 .761/.950/.831
        - fr_en 0.3 .785/.963/.852
        - OEA_EN_FR_15K_V1 0.2 .656/.916/.749
        - OEA_EN_DE_15K_V1 0.2 .793/.950/.848
        - OEA_D_W_15K_V1 0.2 .703/.889/.772
        - OEA_D_W_15K_V2 0.2 .884/.988/.923
