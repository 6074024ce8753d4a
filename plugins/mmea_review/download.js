// The file of decisions that the next run reads.

import { getImpliedChanges } from "clusters.js";
import { metadata, sortEndpoints } from "data.js";
import { getUnresolvedDecisions, verdicts } from "decisions.js";
import { createElement, formatCount } from "dom.js";
import { createReference, restrictFingerprint } from "identity.js";
import { state } from "state.js";

const FORMULA_PATTERN = new RegExp(metadata.formula);
const BASE_COLUMNS = ["left", "right", "decision"];
const FINGERPRINT_COLUMNS = ["left_fingerprint", "right_fingerprint"];

/** Escape `text` for a TSV file, so that a spreadsheet does not evaluate it. */
function escapeCell(text) {
  const escaped = text.replace(FORMULA_PATTERN, "'$1");
  return /["\t\r\n]/.test(escaped) ? `"${escaped.replaceAll('"', '""')}"` : escaped;
}

/** Return the cells of a decision. Only a record whose identifier is a row number needs its fingerprint. */
function formatRow({ references, verdict }) {
  const getFingerprint = ([, left, , fingerprint, numbered]) =>
    numbered ? restrictFingerprint(fingerprint, left) : "";
  return [...references.map(([id]) => id), verdict, ...references.map(getFingerprint)];
}

export function downloadDecisions() {
  const impliedChanges = getImpliedChanges();
  const decisions = [...verdicts, ...impliedChanges].map(([a, b, verdict]) => ({
    references: sortEndpoints(a, b).map(createReference),
    verdict,
  }));
  const unresolved = getUnresolvedDecisions();
  const rows = [...decisions, ...unresolved].map(formatRow);
  const hasFingerprints = rows.some(row => row.slice(BASE_COLUMNS.length).some(Boolean));
  const header = hasFingerprints ? [...BASE_COLUMNS, ...FINGERPRINT_COLUMNS] : BASE_COLUMNS;
  const lines = [header, ...rows].map(row => `${row.slice(0, header.length).map(escapeCell).join("\t")}\n`);
  const file = new Blob(lines, { type: "text/tab-separated-values" });
  createElement("a", { href: URL.createObjectURL(file), download: "decisions.tsv" }).click();
  state.notice = [
    `Downloaded ${formatCount(rows.length, "decision")}`,
    impliedChanges.length > 0 && `${impliedChanges.length} to hold joined or split clusters together`,
    unresolved.length > 0 && `${unresolved.length} on records that this run lacks`,
  ]
    .filter(Boolean)
    .join(", ")
    .concat(". Give the file to the next run with --links.");
}
