# The same as: mmea fit --recipe umaea --losses.ecia null
extends: ../umaea.yaml
description: UMAEA without the confidence-weighted loss of each modality.

losses:
  ecia: null
