# mmea fit --recipe evidence_text --data.source DBP15K/zh_en
extends: evidence
description: The evidence matcher, with names and attribute values as well.
matcher:
  sources:
    names: {use: names, tables: false}  # so that it does not matter which column of a table is taken for the name
    words: words
    text: text
    values: values
    classes: classes
