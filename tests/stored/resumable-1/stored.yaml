settings:
  data.reader: {use: demo, entities: 40}
  width: 8
  epoch_scale: 0.02
grid:
  recipe: [evidence_text, mclea]
