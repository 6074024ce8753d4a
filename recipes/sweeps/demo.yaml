# mmea sweep demo --out runs/demo && mmea report runs/demo
description: Three methods on the generated pair, as its images go missing.

settings: {epoch_scale: 0.2}
grid:
  recipe: [umaea, wo_cmmi, evidence]
  data.image_ratio: [0, 0.4, 1]
  seed: [0, 1]
