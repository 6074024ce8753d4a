"""Comparators, which compute the features of candidate pairs from one kind of evidence each.

A `Source` holds a comparator's options and builds it for a pair of graphs. The comparator is an `mmea.Witness`.
Feature names and the keys of `memory` are stored with a run, so they are part of the run format.
"""
