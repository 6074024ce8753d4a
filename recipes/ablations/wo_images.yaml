# The same as: mmea fit --recipe umaea --encoders.image null
extends: ../umaea.yaml
description: UMAEA without images, and so without its second stage.

encoders:
  image: null

published:  # docs/report.md gives the layout
  method: UMAEA
  source: Chen et al., ISWC 2023 (the epoch is chosen on the test links; times are from an RTX 3090 Ti)
  protocol: paper
  inputs: [attribute types, relations, structure]
  tables:
    - schedule: staged
      columns: hits@1/hits@10/mrr at 0
      rows:
        - zh_en 0.3 .718/.930/.797
        - ja_en 0.3 .723/.941/.803
        - fr_en 0.3 .748/.956/.826
        - OEA_EN_FR_15K_V1 0.2 .608/.897/.711
        - OEA_EN_DE_15K_V1 0.2 .763/.942/.826
        - OEA_D_W_15K_V1 0.2 .653/.883/.738
        - OEA_D_W_15K_V2 0.2 .840/.982/.892
    - schedule: iterative
      columns: hits@1/hits@10/mrr at 0
      rows:
        - zh_en 0.3 .793/.952/.852
        - ja_en 0.3 .794/.960/.857
        - fr_en 0.3 .820/.976/.880
        - OEA_EN_FR_15K_V1 0.2 .670/.921/.763
        - OEA_EN_DE_15K_V1 0.2 .801/.958/.857
        - OEA_D_W_15K_V1 0.2 .715/.910/.789
        - OEA_D_W_15K_V2 0.2 .882/.993/.925
