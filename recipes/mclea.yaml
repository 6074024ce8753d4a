# mmea fit --recipe mclea --data.source DBP15K/zh_en --protocol paper
description: MCLEA, which contrasts each modality and distils the joint embedding into it.
citation: Lin et al., Multi-modal Contrastive Representation Learning for Entity Alignment, COLING 2022.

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
imputers:
  image: random_normal

fusions:
  global: concatenation
losses:
  joint: {use: info_nce, view: joint}
  intra_modal: {use: info_nce, view: embedding, weighting: intra_modal}
  inter_modal: {use: distillation, scale: 0.1, weighting: inter_modal}
weightings:
  intra_modal: uncertainty
  inter_modal: uncertainty

stages:
  1: {epochs: 500, batch_size: 3500, rate: 5.0e-4}
matcher: {use: csls, k: 3}

published:  # docs/report.md gives the layout
  method: MCLEA
  source: Chen et al., ISWC 2023 (the epoch is chosen on the test links; times are from an RTX 3090 Ti)
  protocol: paper
  inputs: [attribute types, relations, structure]
  pictured: {zh_en: 0.7829, ja_en: 0.7032, fr_en: 0.6758}
  tables:
    - schedule: staged
      columns: hits@1/hits@10/mrr at 0 0.05 0.2 0.4 0.6 1
      break_even: 0.636
      rows:
        - zh_en 0.3 .672/.907/.756 .638/.905/.732 .588/.865/.686 .611/.874/.704 .661/.896/.744 .726/.922/.796
        - ja_en 0.3 .663/.904/.751 .599/.897/.706 .579/.846/.675 .613/.867/.703 .686/.898/.761 .719/.915/.789
        - fr_en 0.3 .679/.923/.769 .634/.930/.741 .582/.863/.682 .601/.879/.702 .675/.901/.757 .719/.918/.792
        - OEA_EN_FR_15K_V1 0.2 .571/.862/.675 .545/.852/.653 .547/.852/.655 .531/.839/.637 .597/.852/.688 .819/.943/.864
        - OEA_EN_DE_15K_V1 0.2 .737/.921/.803 .723/.918/.791 .721/.915/.789 .697/.907/.771 .745/.906/.803 .939/.988/.957
        - OEA_D_W_15K_V1 0.2 .620/.848/.704 .585/.834/.675 .574/.824/.663 .581/.813/.665 .655/.848/.726 .881/.955/.908
        - OEA_D_W_15K_V2 0.2 .816/.972/.874 .771/.965/.842 .753/.957/.827 .757/.935/.822 .800/.948/.855 .928/.983/.949
    - schedule: iterative
      columns: hits@1/hits@10/mrr at 0 1
      rows:
        - zh_en 0.3 .749/.933/.817 .811/.957/.865
        - ja_en 0.3 .752/.935/.821 .805/.958/.863
        - fr_en 0.3 .779/.955/.847 .808/.963/.867
        - OEA_EN_FR_15K_V1 0.2 .646/.899/.739 .888/.979/.924
        - OEA_EN_DE_15K_V1 0.2 .790/.946/.846 .969/.993/.979
        - OEA_D_W_15K_V1 0.2 .696/.896/.772 .944/.989/.963
        - OEA_D_W_15K_V2 0.2 .881/.984/.922 .969/.997/.982
    - schedule: staged
      columns: million_parameters/minutes at 0.4
      rows: [ja_en 0.3 13.22/15.3, fr_en 0.3 13.24/15.7, OEA_EN_FR_15K_V1 0.2 9.75/19.5]
