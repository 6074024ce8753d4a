# The same as: mmea fit --recipe umaea --imputers.image random_normal --stages.2-1 null --stages.2-2 null
extends: ../umaea.yaml
description: UMAEA's first stage alone, the paper's row without CMMI.

imputers:
  image: random_normal
stages:
  2-1: null
  2-2: null

published:  # docs/report.md gives the layout
  method: UMAEA w/o CMMI
  source: Chen et al., ISWC 2023 (the epoch is chosen on the test links; times are from an RTX 3090 Ti)
  protocol: paper
  inputs: [attribute types, relations, structure]
  pictured: {zh_en: 0.7829, ja_en: 0.7032, fr_en: 0.6758}
  tables:
    - schedule: staged
      columns: hits@1/hits@10/mrr at 0.05 0.2 0.4 0.6
      break_even: 0.3429
      rows:
        - zh_en 0.3 .703/.934/.787 .710/.937/.793 .721/.939/.801 .753/.949/.825
        - ja_en 0.3 .708/.943/.794 .712/.947/.798 .730/.950/.810 .772/.962/.843
        - fr_en 0.3 .727/.956/.813 .733/.960/.817 .746/.961/.828 .790/.968/.857
        - OEA_EN_FR_15K_V1 0.2 .587/.893/.695 .590/.893/.697 .614/.900/.715 .664/.912/.753
        - OEA_EN_DE_15K_V1 0.2 .752/.938/.818 .757/.941/.822 .771/.946/.833 .804/.954/.858
        - OEA_D_W_15K_V1 0.2 .640/.879/.727 .644/.882/.730 .667/.891/.749 .722/.908/.790
        - OEA_D_W_15K_V2 0.2 .828/.983/.883 .829/.982/.885 .844/.984/.896 .857/.986/.905
    - schedule: staged
      columns: million_parameters/minutes at 0.4
      rows: [ja_en 0.3 13.82/30.2, fr_en 0.3 13.83/28.8, OEA_EN_FR_15K_V1 0.2 10.35/17.9]
