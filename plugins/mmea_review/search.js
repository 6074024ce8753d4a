// Search in the records' names and identifiers.

import { filterRecords, records } from "data.js";

/** The Latin letters that Unicode does not decompose into a base letter and a mark, and the Greek final sigma. */
const TRANSLITERATIONS = {
  ß: "ss",
  æ: "ae",
  œ: "oe",
  þ: "th",
  ø: "o",
  ł: "l",
  đ: "d",
  ð: "d",
  ħ: "h",
  ı: "i",
  ŧ: "t",
  ŋ: "n",
  ə: "e",
  ς: "σ",
};
const TRANSLITERATED_LETTER = new RegExp(`[${Object.keys(TRANSLITERATIONS).join("")}]`, "g");

/** Return `text` in lower case, without accents and punctuation. */
const normalizeText = text =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\p{M}\p{P}]/gu, "")
    .replace(TRANSLITERATED_LETTER, letter => TRANSLITERATIONS[letter]);

const removeSpaces = text => text.replace(/[^\S\n]+/g, "");

let searchTexts;

/** Return the records whose name or identifier contains every word of `query`, exact matches first. */
export function searchRecords(query) {
  searchTexts ??= records.id.map((id, record) => normalizeText(`\n${id}\n${records.name[record]}\n`));
  const words = normalizeText(query).split(/\s+/).filter(Boolean);
  if (!words.length) return [];
  // A code, unlike a word, may be written with spaces inside.
  const predicates = words.map(word =>
    /\d/.test(word) ? text => removeSpaces(text).includes(word) : text => text.includes(word),
  );
  const matches = filterRecords(record => predicates.every(predicate => predicate(searchTexts[record])));
  const exactText = `\n${words.join("")}\n`;
  const { exact = [], partial = [] } = Object.groupBy(matches, record =>
    removeSpaces(searchTexts[record]).includes(exactText) ? "exact" : "partial",
  );
  return exact.concat(partial);
}
