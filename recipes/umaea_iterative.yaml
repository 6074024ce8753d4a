# mmea fit --recipe umaea_iterative --data.source DBP15K/zh_en --protocol paper
extends: umaea.yaml
description: UMAEA, then all of its stages again while confident pairs join the seeds.

schedule: {use: iterative, checks: 5}  # the paper says 10 checks; the authors' release makes 5

published:  # docs/report.md gives the layout
  method: UMAEA
  source: Chen et al., ISWC 2023 (the epoch is chosen on the test links; times are from an RTX 3090 Ti)
  protocol: paper
  inputs: [attribute types, relations, structure]
  pictured: {zh_en: 0.7829, ja_en: 0.7032, fr_en: 0.6758}
  tables:
    - schedule: iterative
      columns: hits@1/hits@10/mrr at 0 1
      rows:
        - zh_en 0.3 .793/.952/.852 .856/.974/.900
        - ja_en 0.3 .794/.960/.857 .857/.980/.904
        - fr_en 0.3 .820/.976/.880 .873/.988/.917
        - OEA_EN_FR_15K_V1 0.2 .670/.921/.763 .895/.987/.931
        - OEA_EN_DE_15K_V1 0.2 .801/.958/.857 .974/.998/.984
        - OEA_D_W_15K_V1 0.2 .715/.910/.789 .945/.994/.965
        - OEA_D_W_15K_V2 0.2 .882/.993/.925 .973/.999/.984
