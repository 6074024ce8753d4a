// The result of the run. `records` and `pairs` are columnar tables. A record or a pair is an index into its table,
// and the left graph's records come first.

import { getElement } from "dom.js";

/** Decompress and parse the embedded JSON block `name`. */
async function loadBlock(name) {
  const encoded = getElement(`data-${name}`)?.textContent;
  if (!encoded) return [];
  const stream = new Response(Uint8Array.fromBase64(encoded)).body;
  return new Response(stream.pipeThrough(new DecompressionStream("gzip"))).json();
}

export const [metadata, records, pairs, fingerprints] = await Promise.all(
  ["metadata", "records", "pairs", "fingerprints"].map(loadBlock),
);

const blockCache = new Map();

/** Load row `index` of a `table` that is split into blocks. */
async function loadRow(table, index) {
  const name = table + Math.floor(index / metadata.blockSize);
  if (!blockCache.has(name)) blockCache.set(name, loadBlock(name));
  return (await blockCache.get(name))[index % metadata.blockSize];
}

export const loadReasons = async pair => (await loadRow("reasons", pair)) ?? [];

/** Load the statements and images of `record`. */
export async function loadDetails(record) {
  const { keys, values, omitted, images } = await loadRow("details", record);
  const statements = (keys ?? []).map((key, index) => ({ key, value: values[index] }));
  return { statements, omittedCount: omitted, images: images ?? [] };
}

/** Return the indices below `count` that satisfy `predicate`. */
function filterRange(count, predicate) {
  const indices = [];
  for (let index = 0; index < count; index++) if (predicate(index)) indices.push(index);
  return indices;
}

export const getShortName = record => records.name[record].replace(/^(.{30}).{2,}/su, "$1…");
export const filterRecords = predicate => filterRange(records.id.length, predicate);
export const filterPairs = predicate => filterRange(pairs.left.length, predicate);
export const getEndpoints = pair => [pairs.left[pair], pairs.right[pair]];
export const sortEndpoints = (a, b) => (a < b ? [a, b] : [b, a]);
export const isLeft = record => record < metadata.firstRight;
export const canPair = (a, b) => (metadata.clustered ? a !== b : isLeft(a) !== isLeft(b));
export const compareByDescendingValue = (p, q) => (pairs.value[q] ?? -Infinity) - (pairs.value[p] ?? -Infinity) || 0;

/** Return the pairs that contain any of `members`, best first. A scan takes a millisecond, so there is no index. */
export function findPairs(members) {
  const { left, right } = pairs;
  const mask = new Uint8Array(records.id.length);
  for (const record of members) mask[record] = 1;
  const matches = [];
  for (let pair = 0; pair < left.length; pair++) if (mask[left[pair]] || mask[right[pair]]) matches.push(pair);
  return matches.sort(compareByDescendingValue);
}

export const findPair = (a, b) => findPairs([a]).find(pair => getEndpoints(pair).includes(b));
export const getOtherEndpoint = (pair, record) => (pairs.left[pair] === record ? pairs.right[pair] : pairs.left[pair]);
