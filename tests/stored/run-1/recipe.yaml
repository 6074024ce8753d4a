name: umaea
description: UMAEA, which weighs each entity's modalities and imagines missing images.
citation: Chen et al., Rethinking Uncertainly Missing and Ambiguous Visual Modality in Multi-Modal Entity Alignment, ISWC
  2023.
published:
  method: UMAEA
  source: Chen et al., ISWC 2023 (the epoch is chosen on the test links; times are from an RTX 3090 Ti)
  protocol: paper
  inputs:
  - attribute types
  - relations
  - structure
  pictured:
    zh_en: 0.7829
    ja_en: 0.7032
    fr_en: 0.6758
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
    rows:
    - ja_en 0.3 14.72/33.4
    - fr_en 0.3 14.74/32.7
    - OEA_EN_FR_15K_V1 0.2 11.26/23.1
plugins: []
protocol: strict
seed: 0
epoch_scale: 0.01
validate_every: 10
width: 4
data:
  source: demo
  reader:
    use: demo
    seed: 0
    entities: 30
    density: null
    partnerless: 0.1
    overlap: 0.6
    noise: 0.2
  seed_ratio: null
  validation_ratio: 0.1
  image_ratio: null
  image_ratio_of: images
  wrong_images: 0.0
featurizers:
  structure:
    use: adjacency
  relation:
    use: relation_bag
    size: 1000
  attribute:
    use: attribute_bag
    size: 1000
  image:
    use: images
  name:
    use: name_ngrams
    n: 2
    size: 3000
encoders:
  structure:
    use: gat
    layers: 2
    fanout: null
    sparse: false
    heads: 2
  relation:
    use: linear
    unit: false
    start: default
  attribute:
    use: linear
    unit: false
    start: default
  image:
    use: linear
    unit: true
    start: default
imputers:
  image:
    use: cmmi
    start:
      use: random_normal
    inner: 0
    own_scale: 10.0
    hybrid_scale: 1.0
    kl_scale: 0.01
    similarity_scale: 1.0
    contrast_scale: 0.0
    temperature: 0.1
fusions:
  global:
    use: concatenation
    learned: true
    detached: false
  entity:
    use: transformer
    heads: 1
    inner: 400
    dropout: 0.1
    joint: false
losses:
  gmi:
    use: gmi
    scale: 1.0
    weighting: null
    temperature: 0.1
    entity_level: true
  ecia:
    use: ecia
    scale: 1.0
    weighting: modalities
    temperature: 0.1
  iir:
    use: iir
    scale: 1.0
    weighting: modalities
    temperature: 0.1
weightings:
  modalities:
    use: uncertainty
  total:
    use: automatic
stages:
  '1':
    epochs: 250
    least_steps: 0
    batch_size: 3500
    rate: 0.0005
    decay: 0.0001
    weighting_boost: 5.0
    clip: 1.0
    warmup: 0.15
    horizon: 1.0
    train: null
    freeze: []
    without:
    - imputers
    needs: []
    grows: false
  2-1:
    epochs: 50
    least_steps: 0
    batch_size: 3500
    rate: 0.004
    decay: 0.0001
    weighting_boost: 5.0
    clip: 1.0
    warmup: 0.15
    horizon: 1.0
    train:
    - imputers
    freeze: []
    without: []
    needs:
    - image
    grows: false
  2-2:
    epochs: 100
    least_steps: 0
    batch_size: 3500
    rate: 0.0002
    decay: 0.0001
    weighting_boost: 5.0
    clip: 1.0
    warmup: 0.15
    horizon: 1.0
    train: null
    freeze:
    - imputers
    without: []
    needs:
    - image
    grows: false
schedule:
  use: staged
  start_from: null
  start_links: 6000
backend:
  use: torch
matcher:
  use: csls
  k: 3
