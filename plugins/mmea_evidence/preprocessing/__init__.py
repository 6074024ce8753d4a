"""Preprocessing: select the records that the stages compare, so that copies and empty rows distort no statistic."""
