# The same as: mmea fit --recipe umaea --losses.gmi null
extends: ../umaea.yaml
description: UMAEA without global modality integration; the global weights stay equal.

losses:
  gmi: null
