// References to records that remain valid on a page from another run. A reference is
// [identifier, is left, checksum of all values, fingerprint, whether the identifier is a row number]. Release 0.2.0
// stored the first three. The format of a fingerprint is defined in `mmea.graphs.fingerprints`.

import { filterRecords, fingerprints, isLeft, metadata, records } from "data.js";

const ATTRIBUTE_CODE_LENGTH = 4;

/** The record is not in this run, though it may belong to the same data set. */
export const MISSING = -1;
/** The identifier is the key of a record with other values, so the reference is from another data set. */
export const FOREIGN = -2;

export const createReference = record => [
  records.id[record],
  isLeft(record),
  records.checksum[record],
  fingerprints[record] ?? "",
  records.numbered[record],
];

/** Return `fingerprint` without the entries of attributes that this run lacks, such as newly ignored ones. */
export function restrictFingerprint(fingerprint, left) {
  const codes = metadata.attributeCodes.at(left ? 0 : -1);
  const isKept = (entry, index) => index === 0 || codes.includes(entry.slice(0, ATTRIBUTE_CODE_LENGTH));
  return fingerprint.split(".").filter(isKept).join(".");
}

/** Return the value checksums of `fingerprint` by attribute code; "" for an empty cell. */
function parseEntries(fingerprint) {
  const entries = fingerprint.split(".").slice(1).filter(Boolean);
  return new Map(entries.map(entry => [entry.slice(0, ATTRIBUTE_CODE_LENGTH), entry.slice(ATTRIBUTE_CODE_LENGTH)]));
}

/** Return whether two fingerprints share a value and are equal in all attributes that both have. */
function areCompatible(first, second) {
  const secondEntries = parseEntries(second);
  const common = [...parseEntries(first)].filter(([code]) => secondEntries.has(code));
  return common.some(([, checksum]) => checksum) && common.every(([code, value]) => secondEntries.get(code) === value);
}

let recordsById;

function findById(id, left) {
  if (!recordsById) {
    recordsById = [new Map(), new Map()];
    records.id.forEach((recordId, record) => recordsById[+isLeft(record)].set(recordId, record));
  }
  return recordsById[+left].get(id);
}

const getSource = id => id.slice(0, id.lastIndexOf("/") + 1);
const fingerprintIndexes = new Map();

/** Return the numbered records in the source of `id` that equal `fingerprint` in all attributes that both have. */
function findByFingerprint(id, left, fingerprint) {
  const entries = parseEntries(restrictFingerprint(fingerprint, left));
  if (!entries.values().some(Boolean)) return [];
  const codes = [...entries.keys()];
  const getKey = (recordId, checksums) => [getSource(recordId), ...codes.map(code => checksums.get(code))].join();
  const indexName = [left, ...codes].join();
  if (!fingerprintIndexes.has(indexName)) {
    const numbered = filterRecords(record => records.numbered[record] && isLeft(record) === left);
    const index = Map.groupBy(numbered, record => getKey(records.id[record], parseEntries(fingerprints[record])));
    fingerprintIndexes.set(indexName, index);
  }
  return fingerprintIndexes.get(indexName).get(getKey(id, entries)) ?? [];
}

/** Return the record that a reference names, or `MISSING` or `FOREIGN`. */
export function resolveReference([id, left, checksum, fingerprint]) {
  const record = findById(id, left);
  if (record !== undefined && !(records.numbered[record] && fingerprint)) {
    const isSame =
      records.checksum[record] === checksum || areCompatible(fingerprint ?? "", fingerprints[record] ?? "");
    return isSame ? record : FOREIGN;
  }
  if (!fingerprint) return MISSING;
  if (fingerprints[record] === fingerprint && records.checksum[record] === checksum) return record;
  const matches = findByFingerprint(id, left, fingerprint);
  if (matches.length === 1) return matches[0];
  // Copies keep their order, so the rank tells them apart unless they are mixed with other records now.
  const [copyRank, copyCount] = fingerprint.split(".", 1)[0].split("of").map(Number);
  const listAttributes = text => [...parseEntries(text ?? "").keys()].join();
  const isSameGroup =
    copyCount === matches.length || listAttributes(fingerprint) === listAttributes(fingerprints[matches[0]]);
  const getRowNumber = match => Number(records.id[match].slice(getSource(id).length));
  const ranked = matches.toSorted((a, b) => getRowNumber(a) - getRowNumber(b))[copyRank - 1];
  if (isSameGroup && ranked !== undefined) return ranked;
  return matches.includes(record) ? record : MISSING;
}
