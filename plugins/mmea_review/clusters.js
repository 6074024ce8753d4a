// The run's clusters, and the clusters that result from the user's decisions.

import { filterRecords, findPairs, getEndpoints, metadata, records } from "data.js";
import { verdicts } from "decisions.js";

const getConfidence = record => records.confidence[record] ?? 1;
const compareByDescendingConfidence = (a, b) => getConfidence(b) - getConfidence(a) || a - b;

/** The members of each of the run's clusters, by cluster label. */
export const runClusters = Map.groupBy(
  metadata.clustered ? filterRecords(() => true) : [],
  record => records.cluster[record],
);
export const getRunCluster = record => runClusters.get(records.cluster[record]);
export const getMinConfidence = members => members.reduce((min, record) => Math.min(min, getConfidence(record)), 1);

/** Return the cluster of `record` after the user's joins and splits, by descending confidence. */
export function getCluster(record) {
  const reachable = new Set(getRunCluster(record));
  for (const member of reachable) {
    for (const other of verdicts.getPartners(member, "accept")) {
      if (!reachable.has(other)) getRunCluster(other).forEach(reachable.add, reachable);
    }
  }
  const hasInnerRejection = member => verdicts.getPartners(member, "reject").some(other => reachable.has(other));
  const members = reachable.values().some(hasInnerRejection) ? recluster(reachable).get(record).members : reachable;
  return [...members].sort(compareByDescendingConfidence);
}

/** Return the distinct current clusters of `members`. */
export function getClusters(members) {
  const clusters = [];
  const visited = new Set();
  for (const record of members.toSorted(compareByDescendingConfidence)) {
    if (visited.has(record)) continue;
    clusters.push(getCluster(record));
    clusters.at(-1).forEach(visited.add, visited);
  }
  return clusters;
}

/** Group `members` along accepted pairs, then within the run's clusters, best pair first, never across a rejection. */
function recluster(members) {
  const createGroup = record => ({
    members: new Set([record]),
    rejected: new Set(verdicts.getPartners(record, "reject")),
  });
  const groups = new Map(members.values().map(record => [record, createGroup(record)]));
  function mergeGroups(a, b) {
    const target = groups.get(a);
    const source = groups.get(b);
    if (target === source || !target.rejected.isDisjointFrom(source.members)) return;
    source.members.forEach(target.members.add, target.members);
    source.rejected.forEach(target.rejected.add, target.rejected);
    for (const record of source.members) groups.set(record, target);
  }
  const sorted = [...members].sort(compareByDescendingConfidence);
  for (const record of sorted) for (const other of verdicts.getPartners(record, "accept")) mergeGroups(record, other);
  for (const [a, b] of findPairs(members).map(getEndpoints)) {
    if (records.cluster[a] === records.cluster[b]) mergeGroups(a, b);
  }
  for (const record of sorted) for (const other of getRunCluster(record)) mergeGroups(record, other);
  return groups;
}

/** Return the changes that connect all `members` by accepted pairs, as few as the current decisions allow. */
function getSpanningChanges(members) {
  const changes = [];
  const connected = new Set();
  for (const record of members) {
    if (connected.has(record)) continue;
    if (connected.size) changes.push([members[0], record, "accept"]);
    for (const other of verdicts.getComponent(record).keys()) connected.add(other);
  }
  return changes;
}

/**
 * Return accepted pairs that hold together each cluster that the user has changed. The next run learns its model
 * again, and reproduces such a cluster only if all its members are linked.
 */
export function getImpliedChanges() {
  if (!metadata.clustered) return [];
  const editedRecords = new Set();
  for (const [a, b, verdict] of verdicts) {
    const contradictsRun = (records.cluster[a] === records.cluster[b]) === (verdict === "reject");
    for (const record of contradictsRun ? [a, b] : []) {
      if (!editedRecords.has(record)) getRunCluster(record).forEach(editedRecords.add, editedRecords);
    }
  }
  return getClusters([...editedRecords]).flatMap(getSpanningChanges);
}

/** Return `changes`, with accepted pairs added if `members` would otherwise not be one cluster afterwards. */
function keepTogether(changes, members) {
  const additions = verdicts.simulateChanges(changes, () =>
    new Set(getCluster(members[0])).isSupersetOf(new Set(members)) ? [] : getSpanningChanges(members),
  );
  return [...changes, ...additions];
}

/** Return the changes that withdraw the rejections between the records `first` and the records `second`. */
export function getWithdrawals(first, second) {
  const targets = new Set(second);
  const getRejected = record => verdicts.getPartners(record, "reject").filter(other => targets.has(other));
  return first.flatMap(record => getRejected(record).map(other => [record, other, null]));
}

/** Return the changes that accept (`a`, `b`) and merge the whole clusters of both. */
export function getJoinChanges(a, b) {
  const first = getCluster(a);
  if (first.includes(b)) return [[a, b, "accept"]];
  const second = getCluster(b);
  const withdrawals = getWithdrawals(first, second).filter(([record, other]) => record !== a || other !== b);
  return keepTogether([[a, b, "accept"], ...withdrawals], [...first, ...second]);
}

/** Return the changes that separate the records `selected` from `remaining`, which stay one cluster. */
export function getSplitChanges(selected, remaining) {
  return keepTogether(
    selected.flatMap(a => remaining.map(b => [a, b, "reject"])),
    remaining,
  );
}

/** Return the changes for accepting (`a`, `b`). Only if that pair is rejected are other rejections withdrawn. */
export function getAcceptChanges(a, b) {
  const keepsRejections = !verdicts.getVerdict(a, b) && getWithdrawals(getCluster(a), getCluster(b)).length > 0;
  return keepsRejections ? [[a, b, "accept"]] : getJoinChanges(a, b);
}

/** Return whether `members` spans several of the run's clusters. */
export const isJoined = members => members.some(record => records.cluster[record] !== records.cluster[members[0]]);
