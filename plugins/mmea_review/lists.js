// The lists that the user steps through. An item has a `pair` or a `record`, a flag `done`, and its entry's fields.

import { getClusters, getMinConfidence, getRunCluster, runClusters } from "clusters.js";
import {
  compareByDescendingValue,
  filterPairs,
  filterRecords,
  findPairs,
  getEndpoints,
  getOtherEndpoint,
  isLeft,
  metadata,
  pairs,
  records,
} from "data.js";
import { verdicts } from "decisions.js";
import { formatCount } from "dom.js";
import { searchRecords } from "search.js";

/** A record with few values can be a candidate of thousands. */
const MAX_CANDIDATE_COUNT = 12;

/** Return the best and then all decided candidates of `record`, as a map from the other record to the pair's value. */
export function getCandidates(record) {
  const bestPairs = findPairs([record]).slice(0, MAX_CANDIDATE_COUNT);
  const values = new Map(bestPairs.map(pair => [getOtherEndpoint(pair, record), pairs.value[pair]]));
  for (const other of verdicts.getVerdicts(record).keys()) if (!values.has(other)) values.set(other, null);
  return values;
}

function createPairItem([a, b], value) {
  const verdict = verdicts.getVerdict(a, b);
  const done = !!verdict || verdicts.isImplied(a, b);
  return { pair: [a, b], done, verdict, name: records.name[a], note: records.name[b], value };
}

/** Return "accept" if `record` has an accepted pair, or "reject" if all its candidates are rejected. */
function getRecordVerdict(record) {
  if (verdicts.getPartners(record, "accept").length) return "accept";
  const decided = verdicts.getVerdicts(record);
  return decided.size && [...getCandidates(record).keys()].every(other => decided.has(other)) ? "reject" : undefined;
}

function createRecordItem(record) {
  const verdict = getRecordVerdict(record);
  const side = metadata.clustered ? "" : `${isLeft(record) ? "left" : "right"} · `;
  return { record, done: !!verdict, verdict, name: records.name[record], note: side + records.id[record] };
}

/** Create the item of a run's cluster. It shows the first unconfirmed part, and is done when there is none. */
function createClusterItem(record) {
  const members = getRunCluster(record);
  const parts = getClusters(members);
  const unconfirmed = parts.find(part => verdicts.getComponent(part[0]).size < part.length);
  const singlePartVerdict = unconfirmed ? undefined : "accept";
  return {
    record: (unconfirmed ?? parts[0])[0],
    cluster: true,
    done: !unconfirmed,
    verdict: parts.length > 1 ? "reject" : singlePartVerdict,
    name: records.name[record],
    note: formatCount(members.length, "record"),
    value: getMinConfidence(members),
  };
}

const createCandidateItem = pair => createPairItem(getEndpoints(pair), pairs.value[pair]);
export const getNewLinks = () => filterPairs(pair => pairs.linked[pair] && !pairs.known[pair]);

/** Return the records without a link, by the descending value of their best candidate. */
function getUnlinkedRecords() {
  const isLinked = new Uint8Array(records.id.length);
  const bestValues = new Float64Array(records.id.length).fill(-Number.MAX_VALUE);
  pairs.value.forEach((value, pair) => {
    const a = pairs.left[pair];
    const b = pairs.right[pair];
    if (pairs.linked[pair]) isLinked[a] = isLinked[b] = 1;
    if (value > bestValues[a]) bestValues[a] = value;
    if (value > bestValues[b]) bestValues[b] = value;
  });
  const isUnlinked = metadata.clustered ? record => getRunCluster(record).length === 1 : record => !isLinked[record];
  return filterRecords(isUnlinked).sort((a, b) => bestValues[b] - bestValues[a]);
}

/** Return one member of each of the run's clusters of several records, by ascending confidence. */
function getClusterRepresentatives() {
  const confidences = runClusters
    .values()
    .filter(members => members.length > 1)
    .map(members => [members[0], getMinConfidence(members)]);
  return [...confidences].sort((a, b) => a[1] - b[1]).map(([record]) => record);
}

/** The lists by tab name. Stored steps hold these names. */
export const LISTS = {
  questions: {
    title: "Questions",
    hint: "The answers that would teach the most come first.",
    emptyText: "There is nothing to ask.",
    getKeys: () => filterPairs(pair => pairs.asked[pair]),
    createItem: createCandidateItem,
  },
  links: {
    title: "Links",
    hint: "The new links, least certain first.",
    emptyText: "There are no new links.",
    getKeys: () => getNewLinks().sort((p, q) => compareByDescendingValue(q, p)),
    createItem: createCandidateItem,
  },
  clusters: {
    title: "Clusters",
    hint: "The run's clusters, least certain first.",
    emptyText: "No cluster has more than one record.",
    getKeys: getClusterRepresentatives,
    createItem: createClusterItem,
  },
  unlinked: {
    title: "No link",
    hint: "Records that got no link, nearest miss first.",
    emptyText: "Every record has a link.",
    getKeys: getUnlinkedRecords,
    createItem: createRecordItem,
  },
  decided: {
    title: "Decided",
    hint: "All decisions, including those of earlier rounds.",
    emptyText: "Nothing is decided yet.",
    getKeys: () => [...verdicts],
    createItem: pair => createPairItem(pair),
  },
  search: {
    hint: "Records with these words in their name or identifier.",
    emptyText: "No record has that name or identifier.",
    getKeys: searchRecords,
    createItem: record => ({ ...createRecordItem(record), cluster: metadata.clustered }),
  },
};
