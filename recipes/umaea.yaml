# mmea fit --recipe umaea --data.source DBP15K/zh_en --protocol paper
description: UMAEA, which weighs each entity's modalities and imagines missing images.
citation: >-
  Chen et al., Rethinking Uncertainly Missing and Ambiguous Visual Modality in Multi-Modal Entity Alignment, ISWC 2023.

# 3.2 Multi-modal knowledge embedding
width: 300
featurizers:
  structure: adjacency
  relation: {use: relation_bag, size: 1000}
  attribute: {use: attribute_bag, size: 1000}
  image: images
  name: name_ngrams  # off until it has an encoder: --encoders.name '{use: linear, unit: true}'
encoders:
  structure: {use: gat, layers: 2, heads: 2}
  relation: linear
  attribute: linear
  image: {use: linear, unit: true}

# 3.3 Multi-scale modality hybrid
fusions:
  global: concatenation  # Eq. 1
  entity: {use: transformer, heads: 1}  # Eq. 4 to 11
losses:
  gmi: {use: gmi, temperature: 0.1}  # Eq. 3
  ecia: {use: ecia, temperature: 0.1, weighting: modalities}  # Eq. 12
  iir: {use: iir, temperature: 0.1, weighting: modalities}  # Eq. 14
weightings:
  modalities: uncertainty
  total: automatic  # Eq. 15

# 3.4 Circularly missing modality imagination
imputers:
  image:
    use: cmmi  # Eq. 16 to 18
    start: random_normal  # the imputer of stage 1
    # Eq. 21. The paper leaves the scales open; these are chosen on validation links.
    own_scale: 10
    hybrid_scale: 1
    kl_scale: 0.01
    similarity_scale: 1

# 3.5 Training
schedule: staged
stages:
  1: {epochs: 250, batch_size: 3500, rate: 5.0e-4, without: [imputers]}
  2-1: {epochs: 50, batch_size: 3500, rate: 4.0e-3, train: [imputers], needs: [image]}
  2-2: {epochs: 100, batch_size: 3500, rate: 2.0e-4, freeze: [imputers], needs: [image]}

matcher: {use: csls, k: 3}

published:  # docs/report.md gives the layout; a dash disagreed with the paper's own row of gains
  method: UMAEA
  source: Chen et al., ISWC 2023 (the epoch is chosen on the test links; times are from an RTX 3090 Ti)
  protocol: paper
  inputs: [attribute types, relations, structure]
  pictured: {zh_en: 0.7829, ja_en: 0.7032, fr_en: 0.6758}
  tables:
    - schedule: staged
      columns: hits@1/hits@10/mrr at 0 0.05 0.2 0.4 0.6 1
      break_even: 0.2071
      rows:
        - zh_en 0.3 .718/.930/.797 .720/.938/.800 .727/.941/.806 .727/.941/.806 .758/.951/.829 .800/.962/.860
        - ja_en 0.3 .723/.941/.803 .725/.949/.807 .726/.949/.808 .732/.952/.813 .775/.963/.845 .801/.967/.862
        - fr_en 0.3 .748/.956/.826 .752/.970/.830 .755/-/.832 .763/.962/.838 .792/.970/.859 .818/.973/.877
        - OEA_EN_FR_15K_V1 0.2 .608/.897/.711 .605/.898/.708 .604/.896/.708 .618/-/.718 .665/.914/.753 .848/.966/.891
        - OEA_EN_DE_15K_V1 0.2 .763/.942/.826 .757/.942/.823 .759/.943/.824 .774/.947/.835 .804/.957/.860 .956/.994/.971
        - OEA_D_W_15K_V1 0.2 .653/.883/.738 .647/.881/.733 .649/.882/.735 .669/.892/.750 .724/.908/.791 .904/.971/.930
        - OEA_D_W_15K_V2 0.2 .840/.982/.892 .840/.984/.890 .832/.982/.887 .844/.984/.896 .859/.987/.905 .948/.996/.967
    - schedule: staged
      columns: million_parameters/minutes at 0.4
      rows: [ja_en 0.3 14.72/33.4, fr_en 0.3 14.74/32.7, OEA_EN_FR_15K_V1 0.2 11.26/23.1]
