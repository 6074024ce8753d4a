# mmea sweep ablation --out runs/ablation && mmea report runs/ablation --baseline wo_cmmi
# On other data: mmea sweep ablation --out runs/mine --data.source DIRECTORY
description: The UMAEA paper's Figure 4, which takes each loss out of stage 1, and its rows without CMMI.

settings: {protocol: paper, data.seed_ratio: 0.3, data.image_ratio_of: entities}
grid:
  data.source: [dbp15k/zh_en, dbp15k/ja_en, dbp15k/fr_en]
  data.image_ratio: [0.2, 0.4]
  recipe:
    umaea:
    wo_cmmi:
    wo_cmmi_gmi: {recipe: wo_cmmi, losses.gmi: null}
    wo_cmmi_ecia: {recipe: wo_cmmi, losses.ecia: null}
    wo_cmmi_iir: {recipe: wo_cmmi, losses.iir: null}
  schedule:
    staged:
    iterative: {schedule: {use: iterative, checks: 5}}
