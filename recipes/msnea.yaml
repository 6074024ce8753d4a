# mmea fit --recipe msnea --data.source DBP15K/zh_en --protocol paper
description: MSNEA as the UMAEA benchmark reduces it, with no attribute values and no attention over attributes.
citation: Chen et al., Multi-modal Siamese Network for Entity Alignment, KDD 2022.

width: 300
featurizers:
  structure: adjacency
  attribute: attribute_bag
  image: images
  name: name_ngrams  # off until it has an encoder: --encoders.name '{use: linear, unit: true}'
encoders:
  structure: free
  attribute: {use: linear, start: xavier}
  image: {use: linear, start: xavier, unit: true}
imputers:
  image: random_normal

fusions:
  # MSNEA weighs all alike, but its attribute map is weak. That weight is chosen on validation links.
  global: {use: concatenation, learned: false, start: {attribute: 0.625}}
losses:
  translation: {use: translation, modality: structure, also: [image]}
  joint: {use: inner_product, view: joint}
  modalities: {use: inner_product, view: embedding, raw: [attribute]}

stages:
  1:
    # Passes over the triples, as MSNEA's authors make. The length, rate and batch are chosen on validation links.
    epochs: 60
    least_steps: 1000
    passes:
      triples: {use: triples, copies: true, batch_size: 5000}
    batch_size: 500  # of links; with more, the attribute map overfits them
    rate: 1.0e-3
matcher: {use: csls, k: 3}

published:  # docs/report.md gives the layout; a dash was illegible in our copy
  method: MSNEA
  source: Chen et al., ISWC 2023 (the epoch is chosen on the test links; times are from an RTX 3090 Ti)
  protocol: paper
  inputs: [attribute types, relations, structure]
  pictured: {zh_en: 0.7829, ja_en: 0.7032, fr_en: 0.6758}
  tables:
    - schedule: staged
      columns: hits@1/hits@10/mrr at 0 0.05 0.2 0.4 0.6 1
      break_even: 0.5714
      rows:
        - zh_en 0.3 .503/.795/.602 .413/.722/.517 .411/.725/.518 .446/.743/.546 .520/.786/.611 .609/.831/.685
        - ja_en 0.3 .395/.715/.504 .313/.643/.425 .311/.644/.422 .369/.678/.472 .480/.744/.569 .541/.776/.620
        - fr_en 0.3 .472/.820/.593 .297/.690/.427 .304/.690/.428 .360/.710/.474 .478/.772/.574 .557/.820/.643
        - OEA_EN_FR_15K_V1 0.2 .260/.506/.341 .200/.431/.278 .213/.439/.290 .260/.477/.334 .360/.560/.427 .692/.813/.734
        - OEA_EN_DE_15K_V1 0.2 .334/.572/.413 .242/.486/.323 .253/.495/.333 .309/.542/.387 .412/.622/.484 .753/.895/.804
        - OEA_D_W_15K_V1 0.2 .332/.545/.404 .238/.452/- .254/.465/.326 .318/.514/.385 .432/.601/.490 .800/.874/.826
        - OEA_D_W_15K_V2 0.2 .612/.840/.689 .397/.690/.497 .405/.695/.503 .454/.727/.546 .545/.781/.626 .838/.940/.873
    - schedule: iterative
      columns: hits@1/hits@10/mrr at 0 1
      rows:
        - zh_en 0.3 .545/.850/.648 .648/.881/.728
        - ja_en 0.3 .451/.788/.567 .557/.804/.643
        - fr_en 0.3 .531/.872/.648 .583/.848/.672
        - OEA_EN_FR_15K_V1 0.2 .294/.580/.391 .699/.823/.742
        - OEA_EN_DE_15K_V1 0.2 .385/.621/.463 .788/.917/.835
        - OEA_D_W_15K_V1 0.2 .417/.655/.500 .809/.885/.836
        - OEA_D_W_15K_V2 0.2 .657/.864/.726 .862/.954/.894
